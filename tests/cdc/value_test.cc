// The typed accessors, on what a server sends in text, in binary and in a snapshot.
#include "absl/strings/str_cat.h"
#include "lib/base/testing.h"
#include "lib/cdc/consumer.h"
#include "tests/harness/database.h"

namespace pgbarge::test::value_test {
namespace {

using ::testing::ElementsAre;
using Code = absl::StatusCode;
using Check = std::function<void(const cdc::Change&)>;

class CheckingSink : public cdc::Sink {
 public:
  explicit CheckingSink(Check check) : check_(std::move(check)) {}

  absl::Status Write(const cdc::Transaction& transaction) override {
    return transaction.changes->ForEach([&](const cdc::Change& change) {
      check_(change);
      ++count;
      return absl::OkStatus();
    });
  }
  absl::StatusOr<Lsn> Flush(Lsn position) override { return position; }

  int count = 0;

 private:
  Check check_;
};

enum class Form { kText, kBinary, kSnapshot };

class ValueTest : public ::testing::TestWithParam<Form> {
 protected:
  ValueTest() {
    source_.Sql(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN id AS int; CREATE DOMAIN ids AS id[]");
    source_.SetDefault("TimeZone = 'America/St_Johns'");
    source_.SetDefault("DateStyle = 'German'");
  }

  int Consume(const Check& check, cdc::Snapshot snapshot = cdc::Snapshot::kNever) {
    CheckingSink sink(check);
    Must(cdc::Consume({.source = source_.Uri(),
                       .end = cdc::Now(),
                       .snapshot = snapshot,
                       .keyless = cdc::Keyless::kFull,
                       .binary = GetParam() == Form::kBinary},
                      sink));
    return sink.count;
  }

  // Checks each row that `query` selects.
  void Select(const std::string& query, const std::function<void(const cdc::Row&)>& check) {
    source_.Sql(absl::StrCat("CREATE TABLE t AS ", query, " WITH NO DATA"));
    Consume({});
    source_.Sql("INSERT INTO t " + query);
    const int count = Consume(
        [&](const cdc::Change& change) {
          EXPECT_EQ((*change.row().begin()).is_binary(), GetParam() == Form::kBinary);
          check(change.row());
        },
        GetParam() == Form::kSnapshot ? cdc::Snapshot::kIfNoStart : cdc::Snapshot::kNever);
    EXPECT_EQ(absl::StrCat(count), source_.Sql("SELECT count(*) FROM t"));
  }

  std::string Seed() {
    return absl::StrCat("SELECT setseed(", static_cast<double>(SeededRandom()() % 1000) / 1000,
                        ")");
  }

  Database source_{SourceCluster()};
};

absl::Time Utc(int64_t year, int month, int day, int hour) {
  return absl::FromCivil(absl::CivilHour(year, month, day, hour), absl::UTCTimeZone());
}

TEST_P(ValueTest, Numbers) {
  Select(
      R"(SELECT (-32768)::int2 a, -7 b, 9223372036854775807 c, 4294967295::oid d, 5::id e, 0.1::real f,
            5e-324::float8 g, '-Infinity'::float8 h, 'NaN'::real i, true j, false k)",
      [](const cdc::Row& row) {
        EXPECT_THAT(
            (std::vector{Must(row["a"].AsInt()), Must(row["b"].AsInt()), Must(row["c"].AsInt()),
                         Must(row["d"].AsInt()), Must(row["e"].AsInt())}),
            ElementsAre(-32768, -7, INT64_MAX, UINT32_MAX, 5));
        EXPECT_THAT((std::vector{Must(row["f"].AsDouble()), Must(row["g"].AsDouble()),
                                 Must(row["h"].AsDouble()), Must(row["i"].AsDouble())}),
                    ElementsAre(double{0.1F}, 5e-324, -HUGE_VAL, ::testing::IsNan()));
        EXPECT_TRUE(Must(row["j"].AsBool()));
        EXPECT_FALSE(Must(row["k"].AsBool()));
      });
}

TEST_P(ValueTest, NumericsReadAsTheServerPrintsThem) {
  source_.Sql(Seed());
  Select(R"(SELECT n, n::text printed FROM (
      SELECT round((random() - 0.5)::numeric * 10::numeric ^ (random() * 40 - 20)::int, (random() * 40 - 8)::int)
      FROM generate_series(1, 2000)
      UNION ALL SELECT unnest('{0,0.00,NaN,Infinity,-Infinity,10000,0.0001,1e1000,1e-1000}'::numeric[])) v (n)
      )",
         [](const cdc::Row& row) {
           EXPECT_EQ(Must(row["n"].AsNumeric()), Must(row["printed"].AsText()));
         });
}

TEST_P(ValueTest, TimesAgreeWithTheServersEpochs) {
  source_.Sql(Seed());
  Select(
      R"(SELECT t, t AT TIME ZONE 'UTC' plain, (t AT TIME ZONE 'UTC')::date AS day, (t AT TIME ZONE 'UTC')::time AS clock,
                   (extract(epoch FROM t) * 1000000)::int8 micros
      FROM (SELECT to_timestamp((random() - 0.3) * 10 ^ (random() * 11.8)) FROM generate_series(1, 2000)) v (t))",
      [](const cdc::Row& row) {
        const absl::Time time = absl::FromUnixMicros(Must(row["micros"].AsInt()));
        const absl::CivilDay day = absl::ToCivilDay(time, absl::UTCTimeZone());
        EXPECT_EQ(Must(row["t"].AsTime()), time);
        EXPECT_EQ(Must(row["plain"].AsTime()), time);
        EXPECT_EQ(Must(row["day"].AsDate()), day);
        EXPECT_EQ(Must(row["clock"].AsTimeOfDay()),
                  time - absl::FromCivil(day, absl::UTCTimeZone()));
      });
}

TEST_P(ValueTest, EdgesOfTime) {
  Select(
      R"(SELECT '2024-06-01 12:00'::timestamp a, 'infinity'::timestamp b, '-infinity'::timestamptz c,
            'infinity'::date d, '-infinity'::date e, '0001-02-29 BC'::date f, '24:00'::time g,
            '294276-12-31 20:00+00'::timestamptz h)",
      [](const cdc::Row& row) {
        const absl::TimeZone east = absl::FixedTimeZone(7200);
        EXPECT_THAT((std::vector{Must(row["a"].AsTime(east)), Must(row["b"].AsTime(east)),
                                 Must(row["c"].AsTime()), Must(row["h"].AsTime(east))}),
                    ElementsAre(Utc(2024, 6, 1, 10), absl::InfiniteFuture(), absl::InfinitePast(),
                                Utc(294276, 12, 31, 20)));
        EXPECT_THAT(
            (std::vector{Must(row["d"].AsDate()), Must(row["e"].AsDate()),
                         Must(row["f"].AsDate())}),
            ElementsAre(absl::CivilDay::max(), absl::CivilDay::min(), absl::CivilDay(0, 2, 29)));
        EXPECT_EQ(Must(row["g"].AsTimeOfDay()), absl::Hours(24));
      });
}

TEST_P(ValueTest, TextAndBytes) {
  Select(
      R"(SELECT E'é\t\n\\N' a, 'x'::char(2) b, 'ok'::mood c, '\x00ff'::bytea d, '{"a":  1}'::json e, '{"a":  1}'::jsonb f,
            '000102030405060708090a0b0c0d0eff'::uuid g, '' h, '\N' i)",
      [](const cdc::Row& row) {
        EXPECT_THAT(
            (std::vector{Must(row["a"].AsText()), Must(row["b"].AsText()), Must(row["c"].AsText()),
                         Must(row["e"].AsJson()), Must(row["f"].AsJson()), Must(row["h"].AsText()),
                         Must(row["i"].AsText())}),
            ElementsAre("é\t\n\\N", "x ", "ok", R"({"a":  1})", R"({"a": 1})", "", "\\N"));
        EXPECT_EQ(Must(row["d"].AsBytes()), std::string("\0\xff", 2));
        EXPECT_EQ(Must(row["g"].AsUuid()),
                  (std::array<uint8_t, 16>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 255}));
      });
}

std::vector<std::string> Texts(const cdc::Value& value) {
  const cdc::Array array = Must(value.AsArray());
  std::vector<std::string> texts;
  texts.reserve(array.size());
  for (const cdc::Value& element : array)
    texts.emplace_back(element.is_null() ? "(null)" : Must(element.AsText()));
  return texts;
}

TEST_P(ValueTest, Arrays) {
  Select(
      R"(SELECT ARRAY['a', '', 'NULL', NULL, '{"x\,} ', 'b c'] a, '[0:1][5:7]={{1,2,3},{4,5,6}}'::int[] b, '{}'::uuid[] c,
            '{ok}'::mood[] d, '{8}'::ids e, ARRAY['\x5c'::bytea] f, '{2024-06-01 12:00+00}'::timestamptz[] g, ARRAY['[1]'::jsonb] h)",
      [](const cdc::Row& row) {
        EXPECT_THAT(Texts(row["a"]), ElementsAre("a", "", "NULL", "(null)", R"({"x\,} )", "b c"));
        const cdc::Array grid = Must(row["b"].AsArray());
        EXPECT_THAT(grid.dimensions(), ElementsAre(2, 3));
        EXPECT_EQ(Must(grid[3].AsInt()), 4);
        EXPECT_THAT(grid[0].AsArray().status(),
                    StatusIs(Code::kInvalidArgument, "an element of column \"b\""));
        EXPECT_THAT(Must(row["c"].AsArray()).dimensions(), ElementsAre());
        EXPECT_THAT(Texts(row["d"]), ElementsAre("ok"));
        EXPECT_EQ(Must(Must(row["e"].AsArray())[0].AsInt()), 8);
        EXPECT_EQ(Must(Must(row["f"].AsArray())[0].AsBytes()), "\\");
        EXPECT_EQ(Must(Must(row["g"].AsArray())[0].AsTime()), Utc(2024, 6, 1, 12));
        EXPECT_EQ(Must(Must(row["h"].AsArray())[0].AsJson()), "[1]");
      });
}

TEST_P(ValueTest, WhatCannotBeReadIsAStatus) {
  Select("SELECT '1'::varchar(3) a, NULL::int b, '{1}'::int[] c, 1.5::real d, '::1'::inet e",
         [](const cdc::Row& row) {
           EXPECT_THAT(
               row["a"].AsInt().status(),
               StatusIs(Code::kInvalidArgument,
                        "column \"a\" as an integer: the column's type is character varying(3)"));
           EXPECT_THAT(row["b"].AsInt().status(),
                       StatusIs(Code::kNotFound, "column \"b\" is NULL"));
           EXPECT_THAT(row["c"].AsInt().status(), StatusIs(Code::kInvalidArgument, "integer[]"));
           EXPECT_THAT(row["d"].AsText().status(), StatusIs(Code::kInvalidArgument, "real"));
           EXPECT_EQ(row["e"].AsText().value_or("binary"),
                     GetParam() == Form::kBinary ? "binary" : "::1");
           EXPECT_THAT(row["A"].AsText().status(),
                       StatusIs(Code::kInvalidArgument, "no column \"A\""));
           EXPECT_FALSE(row["A"].is_null());
         });
}

TEST_P(ValueTest, UnchangedIsNotNullAndAKeyHasOnlyItsColumns) {
  source_.Sql(
      R"(CREATE TABLE t (big text, id int PRIMARY KEY, none text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
                 INSERT INTO t VALUES (repeat('x', 9000), 1))");
  Consume({});
  source_.Sql("UPDATE t SET id = 2");
  const auto check = [](const cdc::Change& change) {
    const auto state = [&](const char* column) {
      return std::pair(change.row()[column].is_null(), change.row()[column].is_unchanged());
    };
    EXPECT_THAT((std::vector{state("big"), state("none")}),
                ElementsAre(std::pair(false, true), std::pair(true, false)));
    EXPECT_THAT(change.row()["big"].AsText().status(),
                StatusIs(Code::kFailedPrecondition, "unchanged"));
    EXPECT_EQ(Must(change.row()["id"].AsInt()), 2);
    EXPECT_EQ(Must(change.key()["id"].AsInt()), 1);
    EXPECT_EQ(std::distance(change.key().begin(), change.key().end()), 1);
  };
  EXPECT_EQ(Consume(check), 1);
}

TEST_P(ValueTest, ADomainThatWasDroppedSinceIsStillRead) {
  source_.Sql("CREATE TABLE t (k int PRIMARY KEY, a id)");
  Consume({});
  source_.Sql("INSERT INTO t VALUES (1, 2); DROP DOMAIN id CASCADE");
  EXPECT_EQ(
      Consume([](const cdc::Change& change) { EXPECT_EQ(Must(change.row()["a"].AsInt()), 2); }), 1);
}

INSTANTIATE_TEST_SUITE_P(, ValueTest,
                         ::testing::Values(Form::kText, Form::kBinary, Form::kSnapshot));

}  // namespace
}  // namespace pgbarge::test::value_test
