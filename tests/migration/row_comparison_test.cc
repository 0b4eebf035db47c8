// The comparison behind pgbarge verify, on tables that the tests fill on both sides.

#include <future>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/pg/quote.h"
#include "lib/verify/compare.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::row_comparison_test {
namespace {

using ::testing::ElementsAre;
using verify::CompareOptions;
using verify::TableResult;
using Tables = std::vector<source::PublishedTable>;

// Divides even small tables among the jobs.
const CompareOptions kDivided = {.jobs = 3, .pages_per_job = 2, .rows_per_job = 100};

source::PublishedTable Table(const std::string& name) { return {.name = {"public", name}}; }

// As in "3/2 -1 +0 ~0": the rows on each side, and those that are missing, extra and changed.
std::string Counts(const TableResult& result) {
  if (result.unstable) return "unstable";
  if (!result.problem.empty()) return result.problem;
  return absl::StrFormat("%d/%d -%d +%d ~%d", result.source_rows, result.target_rows,
                         result.missing, result.extra, result.changed);
}

std::vector<std::string> Keys(const TableResult& result) {
  std::vector<std::string> keys;
  keys.reserve(result.rows.size());
  for (const verify::Difference& row : result.rows) {
    keys.push_back("-+~"[static_cast<int>(row.kind)] + row.key);
  }
  return keys;
}

struct Pair : Replication {
  using Replication::Replication;

  source::Snapshot Snapshot(const Database& database) const {
    return Must(source::TakeSnapshot({.connection_string = database.Uri(),
                                      .client_encoding = client_encoding,
                                      .empty_search_path = true}));
  }
  std::vector<TableResult> Compare(const Tables& tables, const CompareOptions& options = {}) const {
    source::Snapshot from = Snapshot(source);
    source::Snapshot to = Snapshot(target);
    return Must(verify::Compare(from, to, tables, options, {}));
  }
  TableResult CompareT(const CompareOptions& options = {}) const {
    return Compare({Table("t")}, options).front();
  }

  std::string client_encoding = "UTF8";
};

class CompareTest : public ::testing::Test, public Pair {};

// A value on the source, one on the target that equals it, and one that does not. All are SQL.
struct Case {
  std::string source_type;
  std::string target_type;
  std::string value;
  std::string equal;
  std::string unequal;
};

// Each case gets a table, in which rows 1 and 2 are equal, and rows 3 to 5 differ.
void ExpectCases(Pair& pair, const std::vector<Case>& cases) {
  Tables tables;
  for (const Case& c : cases) {
    const std::string name = absl::StrCat("t", tables.size());
    tables.push_back(Table(name));
    constexpr absl::string_view kFill = R"(
        CREATE TABLE %1$s (id int PRIMARY KEY, v %2$s);
        INSERT INTO %1$s VALUES (1, %3$s), (2, NULL), (3, %4$s), (4, %5$s), (5, %6$s))";
    pair.source.Sql(absl::StrFormat(kFill, name, c.source_type, c.value, c.value, c.value, "NULL"));
    pair.target.Sql(
        absl::StrFormat(kFill, name, c.target_type, c.equal, c.unequal, "NULL", c.equal));
  }
  for (const bool sha256 : {false, true}) {
    const auto results = pair.Compare(tables, {.jobs = 2, .always_sha256 = sha256});
    for (size_t i = 0; i < cases.size(); ++i) {
      EXPECT_THAT(Keys(results[i]), ElementsAre("~(id)=(3)", "~(id)=(4)", "~(id)=(5)"))
          << cases[i].source_type << " to " << cases[i].target_type << ", " << cases[i].value
          << ", SHA-256 " << sha256 << ": " << Counts(results[i]);
    }
  }
}

Case Same(const std::string& type, const std::string& value, const std::string& unequal) {
  return {type, type, value, value, unequal};
}

TEST_F(CompareTest, CountsAndNamesEachKindOfDifference) {
  Both(R"(CREATE TABLE t (id int PRIMARY KEY, v text);
          INSERT INTO t SELECT g, md5(g::text) FROM generate_series(1, 20000) g)");
  EXPECT_EQ(Counts(CompareT(kDivided)), "20000/20000 -0 +0 ~0");
  target.Sql(R"(
      ALTER TABLE t DROP CONSTRAINT t_pkey, ALTER id DROP NOT NULL;
      DELETE FROM t WHERE id IN (9, 20000);
      UPDATE t SET v = 'other' WHERE id = 10;
      INSERT INTO t SELECT * FROM t WHERE id = 100;
      INSERT INTO t VALUES (200, 'twin'), (30000, ''), (NULL, ''))");
  for (const CompareOptions& options : {CompareOptions(), kDivided}) {
    const TableResult result = CompareT(options);
    EXPECT_EQ(Counts(result), "20000/20002 -2 +4 ~1");
    EXPECT_THAT(Keys(result), ElementsAre("-(id)=(9)", "~(id)=(10)", "+(id)=(100)", "+(id)=(200)",
                                          "-(id)=(20000)", "+(id)=(30000)", "+(id)=(null)"));
  }
}

TEST_F(CompareTest, CountsAllButNamesTheSameFewWhenEveryRowDiffers) {
  Both("CREATE TABLE t (id int PRIMARY KEY, v int)");
  source.Sql("INSERT INTO t SELECT g, 0 FROM generate_series(1, 30000) g");
  EXPECT_EQ(Counts(CompareT(kDivided)), "30000/0 -30000 +0 ~0");
  EXPECT_EQ(CompareT().rows.size(), 20);

  target.Sql("INSERT INTO t SELECT g, 1 FROM generate_series(1001, 30001) g");
  const TableResult result = CompareT(kDivided);
  EXPECT_EQ(Counts(result), "30000/29001 -1000 +1 ~29000");
  EXPECT_EQ(result.rows.size(), 20);
  EXPECT_EQ(Keys(result).back(), "+(id)=(30001)");
  EXPECT_EQ(Keys(result), Keys(CompareT()));
  EXPECT_THAT(CompareT({.max_keys = 0}).rows, ElementsAre());

  source.Sql("TRUNCATE t");
  EXPECT_EQ(Counts(CompareT()), "0/29001 -0 +29001 ~0");
}

TEST_F(CompareTest, AgreesWithSqlOnRandomRows) {
  std::mt19937_64 random = SeededRandom();
  Both("CREATE TABLE t (id int, v int)");
  // The target also keeps the source's rows, for SQL to compare.
  target.Sql("CREATE TABLE original (LIKE t)");
  const auto rows = [&] {
    std::vector<std::string> values(3000);
    for (std::string& row : values) row = absl::StrFormat("(%d, %d)", random() % 900, random() % 3);
    return " VALUES " + absl::StrJoin(values, ",");
  };
  const std::string original = rows();
  source.Sql("INSERT INTO t" + original);
  target.Sql(absl::StrCat("INSERT INTO original", original, "; INSERT INTO t", rows()));
  EXPECT_EQ(Counts(CompareT(kDivided)), target.Sql(R"(
      SELECT format('3000/3000 -%s +%s ~0',
                    (SELECT count(*) FROM (TABLE original EXCEPT ALL TABLE t) missing),
                    (SELECT count(*) FROM (TABLE t EXCEPT ALL TABLE original) extra)))"));
}

TEST_F(CompareTest, TableWithoutKeyCountsEqualRows) {
  Both("CREATE TABLE t (a int UNIQUE DEFERRABLE, b text); INSERT INTO t VALUES (1, 'x')");
  source.Sql("INSERT INTO t VALUES (NULL, 'a'), (NULL, 'a'), (NULL, 'b')");
  target.Sql("INSERT INTO t VALUES (NULL, 'b'), (NULL, 'b'), (NULL, 'b')");
  const TableResult result = CompareT();
  EXPECT_EQ(Counts(result), "4/4 -2 +2 ~0");
  EXPECT_THAT(Keys(result), ElementsAre("-(null, a)", "-(null, a)", "+(null, b)", "+(null, b)"));
}

TEST_F(CompareTest, NoticesValuesThatMoved) {
  Both("CREATE TABLE t (id int PRIMARY KEY, a text, b text, c bigint, d bigint)");
  source.Sql(R"(INSERT INTO t VALUES (1, 'ab', 'c', 0, 0), (2, 'x', NULL, 0, 0), (3, '', '', 1, 2),
                (4, 'p', '', 0, 0), (5, 'q', '', 0, 0), (6, 'a', 'a', 0, 0))");
  target.Sql(R"(INSERT INTO t VALUES (1, 'a', 'bc', 0, 0), (2, NULL, 'x', 0, 0), (3, '', '', 2, 1),
                (4, 'q', '', 0, 0), (5, 'p', '', 0, 0), (6, 'b', 'b', 0, 0))");
  EXPECT_EQ(Counts(CompareT()), "6/6 -0 +0 ~6");
  Both("DELETE FROM t WHERE id NOT IN (4, 5)");
  EXPECT_EQ(Counts(CompareT()), "2/2 -0 +0 ~2");
}

TEST_F(CompareTest, ValuesOfOneTypeAreComparedExactly) {
  // So that the OIDs differ.
  target.Sql("CREATE TABLE padding (a int); CREATE SCHEMA elsewhere");
  source.Sql("CREATE EXTENSION citext");
  target.Sql("CREATE EXTENSION citext SCHEMA elsewhere");
  Both(R"(CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE duo AS (a int, m mood);
          CREATE DOMAIN numbers AS int[]; CREATE TABLE one (); CREATE TABLE other ())");
  source.SetDefault("\"TimeZone\" = 'Asia/Tokyo'");
  target.SetDefault("\"DateStyle\" = 'German'");
  ExpectCases(*this,
              {Same("text", "''", "' '"),
               Same("bpchar", "'a'", "'a '"),
               Same("bigint", "0", "4294967297"),
               Same("numeric", "1.0", "1.00"),
               Same("float8", "'0'", "'-0'"),
               {"float8", "float8", "'inf'::float8 - 'inf'", "'NaN'", "1"},
               {"float4[]", "float4[]", "ARRAY['inf'::float4 - 'inf']", "'{NaN}'", "'{1}'"},
               {"point", "point", "point('inf'::float8 - 'inf', 1)", "'(NaN,1)'", "'(1,1)'"},
               {"int[]", "int[]", "array_remove('{1,NULL}'::int[], NULL)", "'{1}'", "'[0:0]={1}'"},
               Same("numbers", "'{}'", "'{NULL}'"),
               Same("interval", "'1 day'", "'24 hours'"),
               Same("json", R"('{"a":1}')", R"('{"a": 1}')"),
               Same("jsonb", "'1.0'", "'1.00'"),
               Same("xml", "'<a/>'", "'<a />'"),
               Same("bytea", "''", R"('\x00')"),
               Same("money", "1.25", "1.26"),
               Same("bool", "false", "true"),
               Same("bit(3)", "'101'", "'100'"),
               Same("timestamptz", "'2020-01-01 00:00Z'", "'2020-01-01 00:00:00.000001Z'"),
               Same("tstzrange[]", "ARRAY[tstzrange('2020-01-01 00:00Z', NULL)]", "'{empty}'"),
               Same("regclass", "'one'", "'other'"),
               Same("regclass[]", "'{one}'", "'{other}'"),
               Same("aclitem[]", "'{=r/postgres}'", "'{=w/postgres}'"),
               Same("mood", "'sad'", "'glad'"),
               Same("mood[]", "'{sad}'", "'{glad}'"),
               Same("duo", "'(,)'", "'(,sad)'"),
               {"citext", "elsewhere.citext", "'a'", "'a'", "'A'"}});
}

TEST_F(CompareTest, OverwrittenNullInArrayLeavesNoTrace) {
  Both("CREATE TABLE t (v int[])");
  source.Sql("INSERT INTO t VALUES ('{1,NULL}'); UPDATE t SET v[2] = 2");
  target.Sql("INSERT INTO t VALUES ('{1,2}')");
  EXPECT_EQ(Counts(CompareT()), "1/1 -0 +0 ~0");
}

TEST_F(CompareTest, ConvertedValuesAreEqualUnlessTheyLostSomething) {
  Both("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN price AS numeric(10, 2)");
  source.SetDefault("\"TimeZone\" = 'Asia/Tokyo'");
  target.SetDefault("\"TimeZone\" = 'America/Lima'");
  const std::string noon = "'2020-01-01 12:00:00+09'";
  const std::string id = "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'";
  ExpectCases(*this, {{"int", "bigint", "-7", "-7", "4294967289"},
                      {"int", "numeric(10,2)", "7", "7", "7.01"},
                      {"int", "float4", "1000000", "1000000", "1000001"},
                      {"int", "text", "7", "'7'", "'07'"},
                      {"bool", "text", "true", "'t'", "'f'"},
                      {"varchar(5)", "text", "'a'", "'a'", "'a '"},
                      {"char(3)", "text", "'a'", "'a  '", "'a'"},
                      {"char(3)", "char(5)", "'a'", "'a'", "' a'"},
                      {"numeric", "price", "1.5", "1.5", "1.51"},
                      {"price", "numeric", "1.5", "1.50", "1.5"},
                      {"numeric", "money", "1.5", "1.5", "1.51"},
                      {"numeric(5,1)[]", "price[]", "'{1.5}'", "'{1.5}'", "'{{1.5}}'"},
                      {"float4", "float8", "0.1", "0.1", "0.1::float4"},
                      {"float8", "numeric", "1e20", "1e20", "1e20 + 1"},
                      {"float4[]", "float8[]", "'{1e6,NULL}'", "'{1e6,NULL}'", "'{NULL,1e6}'"},
                      {"varchar[]", "text[]", "'{NULL}'", "'{NULL}'", R"('{"NULL"}')"},
                      {"json", "jsonb", R"('{"b":1,"a":2}')", R"('{"b":1,"a":2}')", "'{}'"},
                      {"jsonb", "json", R"('{"a":1}')", R"('{"a": 1}')", "'{}'"},
                      {"mood", "text", "'sad'", "'sad'", "'glad'"},
                      {"text", "mood", "'sad'", "'sad'", "'glad'"},
                      {"text", "uuid", id, id, "gen_random_uuid()"},
                      {"date", "timestamp", noon, "'2020-01-01'", noon},
                      {"timestamptz", "timestamp", noon, noon, "'2020-01-01 13:00'"},
                      {"timestamp", "timestamptz", noon, "'2020-01-01 12:00-05'", noon},
                      {"text", "timestamptz", "'2020-01-01 12:00'", "'2020-01-01 12:00-05'", noon},
                      {"timestamptz", "text", noon, noon, "''"}});

  source.Sql(R"(
      CREATE TABLE t (id int PRIMARY KEY, a numeric, b float8, c timestamp, d timestamp, e bigint);
      INSERT INTO t (id, a) VALUES (1, 1.234);
      INSERT INTO t (id, b) VALUES (2, 0.123456789012);
      INSERT INTO t (id, c) VALUES (3, '2020-01-01 00:00:00.4');
      INSERT INTO t (id, d) VALUES (4, '2020-01-01 12:00');
      INSERT INTO t (id, e) VALUES (5, 16777217);
      INSERT INTO t VALUES (6, 1.2, 0.1, '2020-01-01', '2020-01-01', 5))");
  target.Sql(absl::StrFormat(R"(
      CREATE TABLE t (id bigint, a price, b float4, c timestamp(0), d date, e float4);
      INSERT INTO t SELECT * FROM json_populate_recordset(NULL::t, %s))",
                             pg::QuoteLiteral(source.Sql("SELECT json_agg(t) FROM t"))));
  EXPECT_EQ(Counts(CompareT()), "6/6 -0 +0 ~5");
}

TEST_F(CompareTest, CollationsPlayNoPart) {
  const std::string icu = "SELECT FROM pg_collation WHERE collprovider = 'i'";
  if (Must(source.Connect().Execute(icu)).empty() || Must(target.Connect().Execute(icu)).empty()) {
    GTEST_SKIP() << "a server was built without ICU";
  }
  Both("CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = off)");
  source.Sql(R"(CREATE TABLE t (k text COLLATE blind PRIMARY KEY, v text COLLATE blind, j json);
                INSERT INTO t VALUES ('a', 'x', '1'), ('B', 'x', '1'), ('c', 'x', '1'))");
  target.Sql(R"(CREATE TABLE t (k text COLLATE "C", v text COLLATE blind, j text COLLATE blind);
                INSERT INTO t VALUES ('a', 'X', '1'), ('B', 'x', '1'), ('C', 'x', '1'))");
  EXPECT_THAT(Keys(CompareT()), ElementsAre("+(k)=(C)", "~(k)=(a)", "-(k)=(c)"));
}

TEST(CompareEncodingTest, TextIsComparedAsCharacters) {
  for (const std::string encoding : {"LATIN1", "SQL_ASCII"}) {
    SCOPED_TRACE(encoding);
    Pair pair(absl::StrCat("TEMPLATE template0 ENCODING ", encoding));
    pair.Both("CREATE TYPE mood AS ENUM ('é', 'è')");
    const std::string document = R"('{"é": [1, {"é": 1, "ab": 2}], "ab": {}}')";
    ExpectCases(pair, {Same("text", "'é'", "'è'"), Same("text[]", "'{é}'", "'{è}'"),
                       Same("mood", "'é'", "'è'"), Same("xml", "'<é/>'", "'<è/>'"),
                       Same("jsonb", document, R"('{"é": [1, {"é": 2, "ab": 1}], "ab": {}}')"),
                       Same("jsonb[]", "ARRAY[" + document + "::jsonb]", "'{}'")});

    pair.Both("CREATE TABLE t (v text)");
    pair.source.Sql("INSERT INTO t VALUES (repeat('é', 300))");
    EXPECT_THAT(Keys(pair.CompareT()),
                ElementsAre(pair.target.Sql("SELECT '-(' || repeat('é', 99) || '...'")));
  }
}

TEST(CompareEncodingTest, CharacterThatTheClientEncodingLacksIsADifference) {
  Pair pair("TEMPLATE template0 ENCODING LATIN1");
  pair.client_encoding = "LATIN1";
  pair.Both("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'é'), (2, 'é')");
  pair.target.Sql("UPDATE t SET v = '€' WHERE id = 2");
  EXPECT_THAT(Keys(pair.CompareT()), ElementsAre("~(id)=(2)"));
}

TEST_F(CompareTest, FollowsThePublicationsRowsAndColumns) {
  source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL UNIQUE, v int, secret int);
                INSERT INTO t SELECT g, g * 10, g, g FROM generate_series(1, 5) g)");
  target.Sql(R"(CREATE TABLE t (own text DEFAULT 'x', v int, code int);
                INSERT INTO t (v, code) VALUES (1, 10), (2, 20), (5, 50))");
  const Tables tables = {{.name = {"public", "t"},
                          .columns = {"code", "v"},
                          .row_filter = "id = 1 OR id = 5",
                          .has_column_list = true}};
  const TableResult result = Compare(tables).front();
  EXPECT_EQ(Counts(result), "2/3 -0 +1 ~0");
  EXPECT_THAT(Keys(result), ElementsAre("+(code)=(20)"));
}

TEST_F(CompareTest, ComparesGeneratedColumnsThatBothSidesHave) {
  source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY DEFERRABLE,
                                shared int GENERATED ALWAYS AS (id * 2) STORED,
                                own int GENERATED ALWAYS AS (id) STORED))");
  target.Sql("CREATE TABLE t (id int, shared int GENERATED ALWAYS AS (id * id) STORED)");
  Both("INSERT INTO t VALUES (2), (3)");
  EXPECT_THAT(Keys(CompareT()), ElementsAre("~(id)=(3)"));
  EXPECT_THAT(Keys(Compare({{.name = {"public", "t"}, .columns = {"id"}}}).front()),
              ElementsAre("~(id)=(3)"));
}

TEST_F(CompareTest, ReadsPartitionsButNotInheritanceChildren) {
  source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
                CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (1000);
                CREATE TABLE high PARTITION OF t DEFAULT)");
  target.Sql(R"(CREATE TABLE t (id int); CREATE TABLE child () INHERITS (t);
                INSERT INTO child VALUES (0))");
  Both("INSERT INTO t SELECT generate_series(1, 9000)");
  target.Sql("DELETE FROM t WHERE id IN (5, 5000)");
  const TableResult result = CompareT(kDivided);
  EXPECT_EQ(Counts(result), "9000/8998 -2 +0 ~0");
  EXPECT_THAT(Keys(result), ElementsAre("-(id)=(5)", "-(id)=(5000)"));
}

TEST_F(CompareTest, TakesTablesOfAnyShape) {
  std::vector<std::string> columns(1600);
  for (size_t i = 0; i < columns.size(); ++i) columns[i] = absl::StrCat("c", i, " int2 DEFAULT 1");
  Both(absl::StrCat("CREATE TABLE wide (", absl::StrJoin(columns, ","), R"();
      INSERT INTO wide DEFAULT VALUES;
      CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES;
      CREATE TABLE "o""d %s" (t int, "$1 '%d" text, k int, PRIMARY KEY ("$1 '%d", t));
      INSERT INTO "o""d %s" VALUES (1, 'a', 1);
      CREATE TABLE large (id int PRIMARY KEY, v text);
      INSERT INTO large VALUES (1, repeat('x', 20000000)))"));
  target.Sql(R"(UPDATE wide SET c1599 = 2; INSERT INTO bare DEFAULT VALUES;
                UPDATE "o""d %s" SET k = 2; UPDATE large SET v = v || 'x')");
  const auto results = Compare({Table("wide"), Table("bare"), Table("o\"d %s"), Table("large")});
  EXPECT_EQ(Counts(results[0]), "1/1 -1 +1 ~0");
  EXPECT_EQ(results[0].rows.at(0).key.size(), 203);
  EXPECT_THAT(Keys(results[1]), ElementsAre("+()"));
  EXPECT_THAT(Keys(results[2]), ElementsAre("~($1 '%d, t)=(a, 1)"));
  EXPECT_THAT(Keys(results[3]), ElementsAre("~(id)=(1)"));
}

TEST_F(CompareTest, ProblemWithOneTableLeavesTheOthers) {
  Both(R"(CREATE ROLE reader; CREATE TABLE closed (id int); CREATE TABLE guarded (id int);
          CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 3000);
          GRANT SELECT (id) ON t, guarded TO reader)");
  source.Sql(R"(CREATE TABLE absent (); CREATE TABLE narrow (a int); CREATE TABLE seen ();
                CREATE TABLE unfit (v text); INSERT INTO unfit VALUES ('seven');
                GRANT SELECT ON closed, unfit TO reader)");
  target.Sql(R"(CREATE TABLE narrow (); CREATE VIEW seen AS SELECT; CREATE TABLE unfit (v int);
                ALTER TABLE guarded ENABLE ROW LEVEL SECURITY; GRANT SELECT ON unfit TO reader;
                DELETE FROM t WHERE id = 7)");
  source.SetDefault("role = reader");
  target.SetDefault("role = reader");
  const auto results = Compare({Table("absent"), Table("narrow"), Table("seen"), Table("closed"),
                                Table("guarded"), Table("unfit"), Table("t")},
                               kDivided);
  EXPECT_THAT(results[0].problem, Names(R"("public.absent" does not exist on the target)", "HINT"));
  EXPECT_THAT(results[1].problem, Names(R"(column "a")", "Add the column"));
  EXPECT_THAT(results[2].problem, Names("is not a table"));
  EXPECT_THAT(results[3].problem, Names("on the target: permission denied", "SELECT"));
  EXPECT_THAT(results[4].problem, Names("row-level security", "BYPASSRLS"));
  EXPECT_THAT(results[5].problem, Names("on the source", "seven"));
  EXPECT_THAT(Keys(results[6]), ElementsAre("-(id)=(7)"));
}

TEST_F(CompareTest, SeesTheSnapshotsOrSaysThatItCannot) {
  Tables tables;
  for (const char* name : {"emptied", "dropped", "altered", "written"}) {
    Both(absl::StrFormat("CREATE TABLE %s AS SELECT 1 AS a", name));
    tables.push_back(Table(name));
  }
  source::Snapshot from = Snapshot(source);
  source::Snapshot to = Snapshot(target);
  source.Sql("TRUNCATE emptied; ALTER TABLE altered RENAME a TO b; DELETE FROM written");
  target.Sql("DROP TABLE dropped; INSERT INTO written VALUES (2)");
  std::vector<std::string> counts;
  for (const TableResult& result : Must(verify::Compare(from, to, tables, {}, {}))) {
    counts.push_back(Counts(result));
  }
  EXPECT_THAT(counts, ElementsAre("unstable", "unstable", "unstable", "1/1 -0 +0 ~0"));
}

TEST_F(CompareTest, FailsOnAStopRequestOrALostConnection) {
  Both("CREATE TABLE t AS SELECT 1 AS a");
  const Tables tables = {{.name = {"public", "t"}, .row_filter = "pg_sleep(600) IS NULL"}};
  const std::string sleeper = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
  for (const bool lose_connection : {true, false}) {
    source::Snapshot from = Snapshot(source);
    source::Snapshot to = Snapshot(target);
    std::stop_source stop;
    auto status = std::async(std::launch::async, [&] {
      return verify::Compare(from, to, tables, kDivided, stop.get_token()).status();
    });
    source.WaitForRow("SELECT " + sleeper);
    if (lose_connection) {
      source.Sql("SELECT pg_terminate_backend(pid, 60000) " + sleeper);
      EXPECT_THAT(status.get(), StatusIs(absl::StatusCode::kUnavailable, "on the source"));
    } else {
      stop.request_stop();
      EXPECT_TRUE(absl::IsCancelled(status.get()));
    }
  }
}

}  // namespace
}  // namespace pgbarge::test::row_comparison_test
