// pgbarge stream --format=debezium. The expected values follow Debezium's manual.
#include "absl/strings/str_join.h"
#include "tests/harness/json_stream.h"

namespace pgbarge::test::debezium_test {
namespace {

using Json = nlohmann::json;

class DebeziumTest : public ReplicationTest {
 protected:
  Lines Drain(const Flags& flags = {}) { return stream_.Drain(With({"--format=debezium"}, flags)); }
  static std::string Operations(const Lines& lines) {
    return absl::StrJoin(lines, " ", [](std::string* out, const Json& line) {
      *out += line["op"].get<std::string>();
    });
  }

  JsonStream stream_{source};
};

TEST_F(DebeziumTest, MapsEachTypeAlikeInSnapshotsAndChanges) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"bool", "true", "true"},
      {"bit(1)", "1", "true"},
      {"bit(10)", "1000000011", R"("AwI=")"},
      {"int8", "9007199254740993", "9007199254740993"},
      {"real", "0.5", "0.5"},
      {"float8", "-Infinity", R"("-Infinity")"},
      {"numeric(10,2)", "-1.29", R"("/38=")"},
      {"numeric", "12.345", R"({"scale":3,"value":"MDk="})"},
      {"numeric", "NaN", R"("NaN")"},
      {"money", "1234.5", R"("AeI6")"},
      {"bytea", "\\x00ff", R"("AP8=")"},
      {"text", "a\"b", R"("a\"b")"},
      {"jsonb", "{\"a\": 1}", R"("{\"a\": 1}")"},
      {"date", "1969-12-31", "-1"},
      {"time", "00:00:01.5", "1500000"},
      {"time(3)", "00:00:01.5", "1500"},
      {"timetz", "12:00+02", R"("10:00:00Z")"},
      {"timestamp", "2018-06-20 15:13:16.945104", "1529507596945104"},
      {"timestamp(0)", "1970-01-01 00:00:01", "1000"},
      {"timestamp", "infinity", "9223372036825200000"},
      {"timestamptz", "2018-06-20 15:13:16.9+02", R"("2018-06-20T13:13:16.900000Z")"},
      {"timestamptz(0)", "2018-06-20 15:13:16+00", R"("2018-06-20T15:13:16Z")"},
      {"interval", "1 mon 1 second", "2629801000000"},
      {"point", "(1,2)", R"({"x":1,"y":2,"wkb":"AQEAAAAAAAAAAADwPwAAAAAAAABA","srid":null})"},
      {"hstore", "a=>1", R"("{\"a\":\"1\"}")"},
      {"int[]", "{{1,NULL},{3,4}}", "[[1,null],[3,4]]"},
      {"text[]", "{}", "[]"},
      {"date[]", "{1970-01-02}", "[1]"},
      {"geometry", "(1,2)", R"x("(1,2)")x"},
      {"inet", "10.0.0.0/8", R"("10.0.0.0/8")"}};
  std::string columns;
  std::string values;
  Json expected = {{"id", 1}};
  for (const auto& [type, text, json] : cases) {
    const std::string name = absl::StrCat("c", expected.size());
    absl::StrAppend(&columns, ", ", name, " ", type);
    absl::StrAppend(&values, ", '", text, "'");
    expected[name] = Json::parse(json);
  }
  source.Sql(
      "CREATE EXTENSION hstore; CREATE TYPE geometry AS (w int, h int); CREATE TABLE t (id int "
      "PRIMARY KEY" +
      columns + "); INSERT INTO t VALUES (1" + values + ")");
  EXPECT_EQ(Drain({"--snapshot"}).at(0)["after"], expected);
  source.SetDefault("TimeZone = 'Asia/Kolkata'");
  source.Sql("UPDATE t SET id = 1");
  const Json line = Drain({"-o", "schemas.enable=true"}).at(0);
  EXPECT_EQ(line["payload"]["after"], expected);
  EXPECT_EQ(line["schema"]["fields"][1]["fields"].size(), expected.size());
  EXPECT_EQ(line["schema"]["fields"][1]["fields"][7]["parameters"]["scale"], "2");
  source.Sql("UPDATE t SET id = 1");
  EXPECT_EQ(Drain({"-o", "decimal.handling.mode=string"}).at(0)["after"]["c7"], "-1.29");
}

TEST_F(DebeziumTest, HasItsEnvelopeKeysAndPlaceholder) {
  source.Sql(
      R"(CREATE TABLE t (id int PRIMARY KEY, big text, n int); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
      INSERT INTO t VALUES (1, repeat('x', 9000), 0))");
  const Json read = Drain({"--snapshot"}).at(0);
  EXPECT_EQ(read["op"], "r");
  EXPECT_EQ(read["source"]["snapshot"], "true");
  source.Sql(
      R"(UPDATE t SET n = 1; UPDATE t SET id = 2; ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET n = 2; DELETE FROM t; TRUNCATE t;
      SELECT pg_logical_emit_message(true, 'p', 'hi'))");
  const Lines lines = Drain({"--messages"});
  ASSERT_EQ(Operations(lines), "u d c ddl u d t m");
  EXPECT_EQ(lines[0]["before"], nullptr);
  EXPECT_EQ(lines[0]["after"],
            Json::parse(R"({"id":1,"big":"__debezium_unavailable_value","n":1})"));
  EXPECT_EQ(lines[0]["source"]["db"], source.name());
  EXPECT_EQ(lines[0]["source"]["table"], "t");
  EXPECT_GT(lines[0]["source"]["txId"], 0);
  EXPECT_GE(lines[0]["ts_ms"], lines[0]["source"]["ts_ms"]);
  EXPECT_LT(lines[0]["source"]["lsn"], lines[1]["source"]["lsn"]);
  EXPECT_EQ(lines[1]["before"], Json::parse(R"({"id":1,"big":null,"n":null})"));
  EXPECT_EQ(lines[2]["key"], Json::parse(R"({"id":2})"));
  EXPECT_EQ(lines[4]["key"], Json::parse(R"({"id":2})"));
  EXPECT_EQ(lines[4]["before"]["n"], 1);
  EXPECT_EQ(lines[4]["after"]["big"], std::string(9000, 'x'));
  EXPECT_EQ(lines[7]["message"], Json::parse(R"({"prefix":"p","content":"aGk="})"));
}

TEST_F(DebeziumTest, TruncatesBeforeRowsOnlyIfSomeMayBeGone) {
  source.Sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
  Drain();
  source.Sql("ALTER TABLE t ADD a int DEFAULT 1");
  const Lines added = Drain();
  ASSERT_EQ(Operations(added), "ddl r");
  EXPECT_EQ(added[1]["source"]["snapshot"], "incremental");
  source.Sql("ALTER TABLE t ALTER id TYPE int USING id + 1");
  EXPECT_EQ(Operations(Drain()), "ddl t r");
}

TEST_F(DebeziumTest, SchemaChangesComeInOrderAndOnlyOfPublishedTables) {
  source.Sql("CREATE TABLE t (id int PRIMARY KEY, old int)");
  Drain({"--tables=t*"});
  const std::string script =
      R"(BEGIN; INSERT INTO t VALUES (1); ALTER TABLE t ADD price numeric(8,2); CREATE TABLE secret (id int);
      SAVEPOINT s; ALTER TABLE t ADD undone int; ROLLBACK TO s;
      INSERT INTO t VALUES (2); ALTER TABLE t DROP old; DROP TABLE secret; CREATE TABLE t2 (id int PRIMARY KEY); DROP TABLE t2; COMMIT)";
  stream_.Drain({"--tables=t*", "--slot=lines"});
  source.Sql(script);
  const Lines lines = Drain();
  ASSERT_THAT(Operations(lines), ::testing::MatchesRegex("c ddl c ddl( ddl)+"));
  EXPECT_THAT(stream_.Text(), ::testing::Not(::testing::ContainsRegex("secret|undone")));
  EXPECT_THAT(lines[1]["ddl"].dump(),
              Names("ALTER TABLE", "public.t.price", R"x("data_type":"numeric(8,2)")x"));
  EXPECT_THAT(lines[3]["ddl"].dump(), Names("public.t.old", R"("dropped":true)"));
  EXPECT_THAT(lines.back()["ddl"].dump(), Names("DROP TABLE", "public.t2"));
  const Json message = stream_.Drain({"--slot=lines", "--schema-changes"}).at(2);
  EXPECT_EQ(message["prefix"], "pgbarge.ddl");
  EXPECT_EQ(Json::parse(message["content"].get<std::string>()), lines[1]["ddl"]);
}

}  // namespace
}  // namespace pgbarge::test::debezium_test
