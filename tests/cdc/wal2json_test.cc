// pgbarge stream beside the real wal2json, byte for byte.
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tests/harness/json_stream.h"

namespace pgbarge::test::wal2json_test {
namespace {

std::vector<std::string> ChangeLines(const std::string& text) {
  std::vector<std::string> lines = absl::StrSplit(text, '\n', absl::SkipEmpty());
  std::erase_if(lines, [](const std::string& line) {
    return absl::StartsWith(line, R"({"action":"B")") || absl::StartsWith(line, R"({"action":"C")");
  });
  return lines;
}

// The plugin is Debian's, so the server must be too.
sandbox::Cluster& DebianCluster() {
  static const auto cluster =
      Must(sandbox::Cluster::Create({.bin_directory = "/usr/lib/postgresql/15/bin",
                                     .settings = {{"wal_level", "logical"}, {"fsync", "off"}}}));
  return *cluster;
}

class Wal2JsonTest : public ::testing::Test {
 protected:
  void Attach(const std::string& schema, const Flags& flags = {}) {
    source_.Sql(schema);
    stream_.Drain(flags);
    source_.Sql(
        R"(SELECT set_config(name, 'pgoutput, wal2json', false) FROM pg_settings WHERE name = 'output_plugin_libraries';
                   SELECT pg_create_logical_replication_slot('real', 'wal2json'))");
  }

  std::string RealLines(const std::string& options = "") {
    return source_.Sql(
        "SELECT data FROM pg_logical_slot_get_changes('real', NULL, NULL, 'format-version', '2', "
        "'filter-tables', 'pgbarge_capture.*'" +
        options + ")");
  }

  void ExpectSameLines(const std::string& changes, const std::string& actions,
                       const Flags& flags = {}) {
    source_.Sql(changes);
    EXPECT_EQ(Actions(stream_.Drain(flags)), actions);
    EXPECT_THAT(ChangeLines(stream_.Text()), ::testing::ElementsAreArray(ChangeLines(RealLines())));
  }

  Database source_{DebianCluster()};
  JsonStream stream_{source_};
};

constexpr const char* kManyTypes = R"sql(
    CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE SCHEMA other;
    CREATE TYPE mood AS ENUM ('sad', 'so "so"'); CREATE TYPE "Odd Name" AS ENUM ('x');
    CREATE TYPE other.pair AS (a int, b text);
    CREATE DOMAIN positive AS int; CREATE DOMAIN flag AS bool; CREATE DOMAIN blob AS bytea;
    CREATE TABLE t (id bigint PRIMARY KEY, a smallint, b int, c oid, d real, e float8, f numeric,
        g numeric(10,2), h bool, i text, j varchar(5), k char(3), l "char", m name, n bytea, o uuid,
        p json, q jsonb, r date, s time(3), u timetz, v timestamp(2), w timestamptz, x interval day,
        y inet, z macaddr, aa bit(3), ab varbit, ac point, ad box, ae tsvector, af xml, ag int4range,
        ah int[], ai text[][], aj varchar(3)[], ak bytea[], al mood, am mood[], an "Odd Name",
        ao "Odd Name"[], ap other.pair, aq positive, ar flag, "as" blob, at hstore, au citext,
        av money, aw pg_lsn, ax xid, ay int8multirange, az bool[], ba "char"[]))sql";

constexpr const char* kManyRows = R"sql(
    INSERT INTO t VALUES (9223372036854775807, -32768, 2147483647, 4294967295, 0.1, 1e-300,
        123456789012345678901234567890.000000000000000000001, -0.5, true,
        E'tab\t nl\n cr\r "quoted" back\\slash / \x01 \x1f \x7f é 😀 \b\f\x0b', 'abc', 'a', 'q', 'nm',
        '\x00ff', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a":  [1, "\u00e9"]}', '{"b": 1.50}',
        '0044-03-15 BC', '24:00', '01:02:03+05:30', '2024-02-29 01:02:03.45', '2024-01-01 12:00+03',
        '3 days', '10.0.0.0/8', '08:00:2b:01:02:03', '101', '1', '(1,2)', '((0,0),(1,1))', 'a b',
        '<a>b</a>', '[1,5)', '[0:2]={1,NULL,3}', '{{a,"b c"},{"\"",NULL}}', '{x}', '{"\\x01"}',
        'so "so"', '{sad}', 'x', '{x}', '(1,"a,b")', 7, true, '\x01', 'a=>1', 'Ci', 12.5, '1/A', '5',
        '{[1,2)}', '{t,f}', '{a}');
    INSERT INTO t (id, d, e, f, h, i, n, r, w) VALUES
        (1, 0, 1, 2, false, '', '', 'infinity', '-infinity'),
        (2, -1, '-0', -2, NULL, '\N', NULL, NULL, NULL),
        (3, 1e30, 1.7976931348623157e308, 0, NULL, 'NaN', NULL, NULL, NULL))sql";

TEST_F(Wal2JsonTest, ManyTypes) {
  Attach(kManyTypes);
  ExpectSameLines(kManyRows, "BICBIIIC");
  ExpectSameLines("ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET a = 1; DELETE FROM t",
                  "BUUUUCBDDDDC");
}

TEST_F(Wal2JsonTest, SnapshotLinesAreThoseOfTheInserts) {
  Attach(kManyTypes);
  source_.Sql(kManyRows);
  EXPECT_EQ(Actions(stream_.Drain({"--slot=late", "--snapshot"})), "BIIIIC");
  EXPECT_THAT(ChangeLines(stream_.Text()), ::testing::ElementsAreArray(ChangeLines(RealLines())));
}

TEST_F(Wal2JsonTest, NamesThatNeedQuoting) {
  Attach(R"(CREATE SCHEMA "My ""Schema""";
            CREATE TABLE "My ""Schema"""."a.b\ é" ("Key" int PRIMARY KEY, "x""y" text, U&"t\0009b" int))");
  ExpectSameLines(R"(BEGIN; INSERT INTO "My ""Schema"""."a.b\ é" VALUES (1, 'v', 2);
      UPDATE "My ""Schema"""."a.b\ é" SET "x""y" = NULL; DELETE FROM "My ""Schema"""."a.b\ é";
      TRUNCATE "My ""Schema"""."a.b\ é"; COMMIT)",
                  "BIUDTC");
}

TEST_F(Wal2JsonTest, Toast) {
  Attach(R"(CREATE TABLE t (id int PRIMARY KEY, big text, n int);
            CREATE TABLE f (id int, big text, n int); ALTER TABLE f REPLICA IDENTITY FULL;
            CREATE TABLE k (big text PRIMARY KEY, n int);
            ALTER TABLE t ALTER big SET STORAGE EXTERNAL; ALTER TABLE f ALTER big SET STORAGE EXTERNAL;
            ALTER TABLE k ALTER big SET STORAGE EXTERNAL)");
  ExpectSameLines(R"(BEGIN;
      INSERT INTO t VALUES (1, repeat('x', 9000), 0); UPDATE t SET n = 1; UPDATE t SET id = 2;
      UPDATE t SET big = big || 'y'; DELETE FROM t;
      INSERT INTO f VALUES (1, repeat('x', 9000), NULL); UPDATE f SET n = 1; DELETE FROM f;
      INSERT INTO k VALUES (repeat('k', 2500), 0); UPDATE k SET n = 1; DELETE FROM k; COMMIT)",
                  "BIUUUDIUDIUDC");
}

TEST_F(Wal2JsonTest, Keys) {
  Attach(R"(CREATE TABLE two (v text, b int, a int, PRIMARY KEY (a, b) INCLUDE (v));
            CREATE TABLE by_index (id int PRIMARY KEY, gone int, code text NOT NULL UNIQUE);
            ALTER TABLE by_index DROP gone, REPLICA IDENTITY USING INDEX by_index_code_key)");
  ExpectSameLines(R"(BEGIN;
      INSERT INTO two VALUES ('v', 1, 2); UPDATE two SET v = 'w'; UPDATE two SET b = 3; DELETE FROM two;
      INSERT INTO by_index VALUES (1, 'c'); UPDATE by_index SET id = 2;
      UPDATE by_index SET code = 'd'; ALTER TABLE by_index ADD extra int;
      UPDATE by_index SET id = 3; DELETE FROM by_index; COMMIT)",
                  "BIUUDIUUUDC");
}

TEST_F(Wal2JsonTest, TruncatesAndPartitions) {
  Attach(
      R"(CREATE TABLE a (id serial PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY REFERENCES a);
            CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
            CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1))");
  ExpectSameLines(R"(TRUNCATE a RESTART IDENTITY CASCADE; TRUNCATE b, a;
      CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2);
      INSERT INTO p VALUES (1); UPDATE p SET id = 2; TRUNCATE p2)",
                  "BTTCBTTCBICBDICBTC");
  // pgoutput does not name the partitioned table itself.
  source_.Sql("TRUNCATE p");
  stream_.Drain();
  EXPECT_THAT(ChangeLines(stream_.Text()),
              ::testing::ElementsAre(R"({"action":"T","schema":"public","table":"p1"})",
                                     R"({"action":"T","schema":"public","table":"p2"})"));
}

TEST_F(Wal2JsonTest, Messages) {
  Attach("CREATE TABLE t (id int PRIMARY KEY)");
  ExpectSameLines(
      R"(BEGIN; INSERT INTO t VALUES (1); SELECT pg_logical_emit_message(true, 'p"', 'in');
      SELECT pg_logical_emit_message(false, 'q', E'out\n'); COMMIT)",
      "MBIMC", {"--messages"});
}

TEST_F(Wal2JsonTest, NumbersThatJsonLacksAreStrings) {
  Attach("CREATE TABLE t (id int PRIMARY KEY, f float8, n numeric)");
  source_.Sql("INSERT INTO t VALUES (1, 'NaN', '-Infinity')");
  EXPECT_THAT(stream_.Drain().at(1).dump(),
              Names(R"("value":1})", R"("value":"NaN")", R"("value":"-Infinity")"));
  source_.Sql("INSERT INTO t VALUES (2, 0.5, 1.50)");
  EXPECT_THAT(stream_.Drain({"-o", "numeric-data-types-as-string"}).at(1).dump(),
              Names(R"("value":"2")", R"("value":"0.5")", R"("value":"1.50")"));
}

TEST_F(Wal2JsonTest, OptionsGiveThePluginsLinesInBothFormats) {
  source_.SetDefault("TimeZone = UTC");
  Attach(
      R"(SET TimeZone = UTC; CREATE TABLE t (v text, b int, a numeric(4,1), c "char", PRIMARY KEY (a, b));
      CREATE TABLE "f g" (x int); CREATE TABLE whole (x int PRIMARY KEY, y int);
      ALTER TABLE "f g" REPLICA IDENTITY FULL; ALTER TABLE whole REPLICA IDENTITY FULL)");
  const std::string full = "include-xids=1 include-timestamp=on include-lsn=true ";
  const std::string plain = "include-xids=0 include-timestamp=0 include-lsn=0 ";
  for (const char* version : {"2", "1"}) {
    for (const std::string& options : std::vector<std::string>{
             full + "include-pk=1 include-type-oids=1", plain + "include-types=0 include-pk=1",
             plain + "actions=insert,delete include-schemas=0",
             plain + "filter-tables=public.whole,*.f\\\tg",
             plain + "add-tables=*.t include-transaction=0"}) {
      // Enough rows for SQL decoding, which gets the LSNs in another way.
      source_.Sql(R"(DO $$ BEGIN FOR i IN 1..200 LOOP
          INSERT INTO t VALUES ('v', 1, 2, 'c'); UPDATE t SET v = NULL; UPDATE t SET b = 2; DELETE FROM t;
          INSERT INTO "f g" VALUES (1); DELETE FROM "f g"; INSERT INTO whole VALUES (1); UPDATE whole SET y = 2; DELETE FROM whole;
          PERFORM pg_logical_emit_message(true, 'p', repeat('c', 300)); COMMIT; END LOOP; END $$)");
      Flags flags = {"--messages", "--catch-up-lag=64kB", "-o",
                     absl::StrCat("format-version=", version)};
      std::string for_plugin = absl::StrCat(", 'format-version', '", version, "'");
      for (const absl::string_view word : absl::StrSplit(options, ' ')) {
        flags.insert(flags.end(), {"-o", absl::StrReplaceAll(word, {{"\t", " "}})});
        absl::StrAppend(&for_plugin, ", '", absl::StrReplaceAll(flags.back(), {{"=", "', '"}}),
                        "'");
      }
      stream_.Drain(flags);
      // The plugin also writes the transactions that have nothing to show.
      std::vector<std::string> real;
      const std::string text = RealLines(for_plugin);
      for (const absl::string_view line : absl::StrSplit(text, '\n')) {
        if (absl::StartsWith(line, R"({"action":"C")") &&
            absl::StartsWith(real.back(), R"({"action":"B")")) {
          real.pop_back();
        } else if (!absl::EndsWith(line, R"("change":[]})")) {
          real.emplace_back(line);
        }
      }
      const std::vector<std::string> ours = absl::StrSplit(stream_.Text(), '\n', absl::SkipEmpty());
      ASSERT_EQ(ours.size(), real.size()) << version << " " << options;
      for (size_t i = 0; i < ours.size(); ++i) ASSERT_EQ(ours[i], real[i]) << options;
    }
  }
}

TEST_F(Wal2JsonTest, BoundariesHaveThePluginsOptionalFields) {
  Attach("CREATE TABLE t (id int PRIMARY KEY)");
  source_.Sql("INSERT INTO t VALUES (1); SET TimeZone = UTC");
  const Lines ours = stream_.Drain();
  const Lines real =
      ParseLines(RealLines(", 'include-lsn', '1', 'include-xids', '1', 'include-timestamp', '1'"));
  ASSERT_EQ(Actions(ours), "BIC");
  EXPECT_THAT(real, ::testing::IsSupersetOf({ours.front(), ours.back()}));
}

}  // namespace
}  // namespace pgbarge::test::wal2json_test
