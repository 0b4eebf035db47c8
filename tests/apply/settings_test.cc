// Encodings, and server settings that change how values are spelt or read.
#include "absl/strings/match.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::settings_test {
namespace {

using ::testing::Not;

// The parameter says whether values travel as text.
class HostileSettingsTest : public ReplicationTest, public ::testing::WithParamInterface<bool> {};

TEST_P(HostileSettingsTest, ChangeNoValue) {
  Both(R"(CREATE TABLE t (id int, day date, at timestamptz, f4 float4, f8 float8,
                          bytes bytea, list text[], fragment xml, cash money, path text);
          CREATE TABLE keyed (day date, f8 float8, bytes bytea, n int,
              PRIMARY KEY (day, f8, bytes)))");
  // Between some versions, an interval alone would make it text.
  if (GetParam()) Both("ALTER TABLE t ADD span interval, ADD forces_text regclass");
  for (const char* setting :
       {"extra_float_digits = -15", "bytea_output = escape", "standard_conforming_strings = off",
        "array_nulls = off", "xmloption = document", "quote_all_identifiers = on",
        "search_path = ''", "client_encoding = SJIS",
        "default_transaction_isolation = serializable", "default_transaction_read_only = on",
        "default_transaction_deferrable = on", "transform_null_equals = on", "exit_on_error = on",
        "client_min_messages = debug1"}) {
    source.SetDefault(setting);
    target.SetDefault(setting);
  }
  for (const char* setting :
       {"DateStyle = SQL, DMY", "IntervalStyle = sql_standard", "TimeZone = 'Asia/Kolkata'"}) {
    source.SetDefault(setting);
  }
  for (const char* setting :
       {"DateStyle = Postgres, MDY", "IntervalStyle = iso_8601", "TimeZone = EST5EDT"}) {
    target.SetDefault(setting);
  }
  Attach("", {"--keyless=full"});
  source.Sql(R"(
      INSERT INTO t SELECT g, date '2024-02-01' + g, '2024-03-04 05:06:07.89+00',
          g / 7.0, pi() * g, '\x005cff', ARRAY[NULL, 'NULL', 'é'], 'a<b/>c', 12.34, 'C:\new'
      FROM generate_series(1, 40) g;
      INSERT INTO keyed SELECT day, f8, bytes FROM t)");
  EXPECT_EQ(absl::StrContains(CatchUp(), "as text"), GetParam());
  if (GetParam()) source.Sql("UPDATE t SET span = '-1 day -2 hours', forces_text = 't'");
  source.Sql(R"(UPDATE t SET id = -id WHERE id > 5; DELETE FROM t WHERE id < -30;
                UPDATE keyed SET n = 1; DELETE FROM keyed WHERE f8 > 50)");
  CatchUp();
  for (Database* side : {&source, &target}) side->Sql("SET TimeZone = UTC");
  ExpectEqual();
  Command("drop");
}

INSTANTIATE_TEST_SUITE_P(, HostileSettingsTest, ::testing::Bool());

using VersionTest = ReplicationTest;

TEST_F(VersionTest, InfiniteIntervalIsNeverTakenForAFiniteOne) {
  if (source.Connect().server_version() < 170000) GTEST_SKIP() << "it came with PostgreSQL 17";
  Attach("CREATE TABLE t (id int PRIMARY KEY, spans interval[])");
  source.Sql("INSERT INTO t VALUES (1, '{1 day}'); INSERT INTO t VALUES (2, '{infinity}')");
  if (target.Connect().server_version() < 170000) {
    EXPECT_THAT(CatchUp({}, 1), Names("infinity", "public.t"));
    source.Sql("DELETE FROM t WHERE id = 2");
  } else {
    CatchUp();
  }
  ExpectEqual();
}

TEST(EncodingTest, BytesPassUnchangedBetweenEqualEncodings) {
  // Through UTF-8, the first would become another character and the others an error.
  for (const auto& [encoding, bytes] :
       {std::pair("EUC_JP", R"(\xad\xf0)"), std::pair("WIN1252", R"(\x81)"),
        std::pair("SQL_ASCII", R"(\xff)")}) {
    const std::string options = absl::StrCat("TEMPLATE template0 ENCODING ", encoding);
    Replication link(options, options);
    link.Attach("CREATE TABLE t (v text PRIMARY KEY, x xml)");
    link.source.Sql(absl::StrCat("INSERT INTO t VALUES (E'", bytes, "', '<a/>')"));
    link.CatchUp();
    const char* stored = "SELECT convert_to(v, getdatabaseencoding()), x::text FROM t";
    EXPECT_EQ(link.target.Sql(stored), link.source.Sql(stored)) << encoding;
  }
}

TEST(EncodingTest, TextIsConvertedBetweenEncodings) {
  Replication link("ENCODING LATIN1 TEMPLATE template0");
  link.Attach(
      R"(CREATE TYPE größe AS ENUM ('groß'); CREATE TABLE "Maße" (k text PRIMARY KEY, ä größe))");
  link.source.Sql(R"(INSERT INTO "Maße" SELECT 'é' || g, 'groß' FROM generate_series(1, 50) g;
                     DELETE FROM "Maße" WHERE k = 'é7')");
  EXPECT_THAT(link.CatchUp(), Not(Names("as text")));
  link.ExpectEqual();
}

TEST(EncodingTest, CharacterThatTheTargetLacksStopsItBeforeThatTransaction) {
  Replication link("", "ENCODING LATIN1 TEMPLATE template0");
  link.Attach("CREATE TABLE t (v text PRIMARY KEY)");
  link.source.Sql("INSERT INTO t VALUES ('é'); INSERT INTO t VALUES ('€')");
  EXPECT_THAT(link.CatchUp({"--on-conflict=skip"}, 1), Names("LATIN1", "public.t", "pgbarge skip"));
  EXPECT_EQ(link.target.Sql("TABLE t"), "é");
}

TEST(EncodingTest, BytesOfAnSqlAsciiSourceMustBeValidOnTheTarget) {
  Replication link("ENCODING SQL_ASCII TEMPLATE template0");
  link.Attach("CREATE TABLE t (v text PRIMARY KEY)");
  link.source.Sql(R"(INSERT INTO t VALUES (E'\xc3\xa9'); INSERT INTO t VALUES (E'\xe9'))");
  EXPECT_THAT(link.CatchUp({}, 1), Names("invalid byte sequence", "public.t"));
  EXPECT_EQ(link.target.Sql("TABLE t"), "é");
}

}  // namespace
}  // namespace pgbarge::test::settings_test
