// How changes are written: in batches, in the right format, and to targets of another shape.
#include "absl/strings/str_cat.h"
#include "lib/base/byte_size.h"
#include "tests/apply/counted_catch_up.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::apply_test {
namespace {

using ::testing::Not;

class ApplyTest : public ReplicationTest {
 protected:
  // Rows that one statement wrote share their transaction and command IDs.
  int Statements(const std::string& table) {
    return std::stoi(target.Sql("SELECT count(DISTINCT (xmin::text, cmin::text)) FROM " + table));
  }
};

TEST_F(ApplyTest, SmallInterleavedTransactionsBecomeAFewBinaryCopies) {
  Attach(R"(
      CREATE TABLE checked (id int PRIMARY KEY, n int CHECK (n > 0));
      CREATE TABLE computed (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int,
                             twice int GENERATED ALWAYS AS (2 * n) STORED);
      CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id);
      CREATE TABLE even PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
      CREATE TABLE odd PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1))");
  target.Sql("ALTER DATABASE " + target.name() + " SET log_statement = 'mod'");
  source.Sql(R"(DO $$ BEGIN FOR i IN 1..20000 LOOP
      INSERT INTO checked VALUES (i, i); INSERT INTO computed (n) VALUES (i);
      INSERT INTO parted VALUES (i); COMMIT; END LOOP; END $$)");
  EXPECT_THAT(CatchUp(), Names("applied 60000 changes in 20000 transactions"));
  ExpectEqual();
  // The first and last few transactions may come one by one.
  for (const char* table : {"checked", "computed", "parted"}) EXPECT_LT(Statements(table), 1000);
  EXPECT_THAT(TargetCluster().Log(),
              Names(R"(COPY "public"."computed" ("id", "n") FROM STDIN (FORMAT binary))"));
}

TEST_F(ApplyTest, UpdatesAndDeletesBecomeOneStatementForEachTable) {
  Attach(R"(
      CREATE TABLE keyed (a text, b int, n int, body text, PRIMARY KEY (a, b));
      ALTER TABLE keyed ALTER body SET STORAGE EXTERNAL;
      INSERT INTO keyed SELECT g % 7, g, 0, repeat('x', g % 2 * 3000)
          FROM generate_series(1, 300) g;
      CREATE TABLE bare AS SELECT g % 150 AS id, '{}'::json AS j, 0 AS n
          FROM generate_series(1, 300) g;
      ALTER TABLE bare REPLICA IDENTITY FULL)");
  source.Sql(R"(DO $$ BEGIN FOR i IN 1..300 LOOP
      UPDATE keyed SET n = n + 1 WHERE b IN (1, i); UPDATE bare SET n = n + 1 WHERE id = i % 150;
      DELETE FROM keyed WHERE b = i - 200; END LOOP; END $$)");
  EXPECT_EQ(CountedCatchUp(*this).fallbacks, 0);
  ExpectEqual();
  EXPECT_EQ(Statements("keyed"), 1);
  EXPECT_EQ(Statements("bare"), 1);
  target.WaitForRow(R"(SELECT FROM pg_stat_user_tables
                       WHERE relname = 'keyed' AND n_tup_upd = 200 AND n_tup_del = 100)");
}

TEST_F(ApplyTest, KeylessTableIsScannedOnceAndAnIndexedOneNever) {
  Attach(R"(CREATE TABLE bare AS SELECT g AS id, 0 AS n FROM generate_series(1, 5000) g;
            CREATE TABLE indexed (id int PRIMARY KEY DEFERRABLE, n int);
            CREATE TABLE keyed (id int PRIMARY KEY, n int); VACUUM ANALYZE keyed;
            INSERT INTO indexed TABLE bare; INSERT INTO keyed TABLE bare;
            ALTER TABLE bare REPLICA IDENTITY FULL; ALTER TABLE indexed REPLICA IDENTITY FULL)");
  target.Restart(sandbox::Cluster::StopMode::kCrash);  // Resets the statistics on every version.
  source.Sql(R"(BEGIN; UPDATE bare SET n = 1 WHERE id % 10 = 0;
                UPDATE indexed SET n = 1 WHERE id % 10 = 0;
                UPDATE keyed SET n = 1 WHERE id % 10 = 0; COMMIT)");
  CatchUp();
  target.WaitForRow("SELECT FROM pg_stat_user_tables HAVING sum(n_tup_upd) >= 1500");
  EXPECT_EQ(target.Sql(R"(SELECT relname, seq_tup_read, coalesce(idx_tup_fetch, 0) < 5000
                          FROM pg_stat_user_tables WHERE schemaname = 'public' ORDER BY 1)"),
            "bare|5000|t\nindexed|0|t\nkeyed|0|t");
  ExpectEqual();
}

TEST_F(ApplyTest, OtherTypesOnTheTargetLeaveTheStreamBinary) {
  source.Sql(R"(CREATE TYPE mood AS ENUM ('ok');
                CREATE TABLE wider (id int2 PRIMARY KEY, n int4);
                CREATE TABLE cast_ (id int PRIMARY KEY, f float4, b bool, c char(3), m mood,
                    l int[]))");
  target.Sql(R"(CREATE TABLE wider (id int4 PRIMARY KEY, n int8);
                CREATE TABLE cast_ (id numeric PRIMARY KEY, f float8, b text, c text, m text,
                    l int8[]))");
  Attach();
  source.Sql(
      R"(BEGIN; INSERT INTO wider SELECT g, nullif(g, 0) * 70000 FROM generate_series(-50, 49) g;
      INSERT INTO cast_ SELECT g, 0.1, true, 'a', 'ok', '{-1}' FROM generate_series(1, 100) g;
      COMMIT)");
  EXPECT_THAT(CatchUp(), Not(Names("as text")));
  EXPECT_THAT(target.Sql("SELECT count(DISTINCT cmin::text) FROM wider"), "1");
  source.Sql(R"(UPDATE wider SET n = -n WHERE id < 0; DELETE FROM wider WHERE id > 40;
                UPDATE cast_ SET f = NULL WHERE id > 50; DELETE FROM cast_ WHERE id % 2 = 0)");
  EXPECT_EQ(CountedCatchUp(*this).fallbacks, 0);
  EXPECT_EQ(target.Sql("SELECT * FROM wider ORDER BY 1"),
            source.Sql("SELECT * FROM wider ORDER BY 1"));
  EXPECT_EQ(target.Sql("SELECT * FROM cast_ ORDER BY 1"),
            source.Sql("SELECT * FROM cast_ ORDER BY 1"));
}

TEST_F(ApplyTest, TableThatSwapsUniqueValuesDoesNotUnbatchOthers) {
  Attach(R"(CREATE TABLE plain (id int PRIMARY KEY);
            CREATE TABLE seats (id int PRIMARY KEY, seat int UNIQUE);
            INSERT INTO seats SELECT g, g FROM generate_series(1, 100) g)");
  source.Sql(R"(DO $$ BEGIN FOR i IN 1..99 LOOP
      INSERT INTO plain VALUES (i);
      UPDATE seats SET seat = -seat WHERE id = i;
      UPDATE seats SET seat = (SELECT -min(seat) FROM seats) WHERE id = i + 1;
      UPDATE seats SET seat = i + 1 WHERE id = i; END LOOP; END $$)");
  // The batch is replayed, and there its buffer is written again under a savepoint.
  EXPECT_EQ(CountedCatchUp(*this, replicator::OnConflict::kOverwrite).fallbacks, 2);
  ExpectEqual();
  EXPECT_EQ(Statements("plain"), 1);
}

TEST_F(ApplyTest, EarlyApplyKeepsOrderWithTransactionsThatCommitMeanwhile) {
  Attach("CREATE TABLE t (id int PRIMARY KEY, pad text)");
  pg::Connection large = source.Connect();
  // 100,000 rows take the source far longer to send than it takes us to start on them.
  Must(large.Run("BEGIN; INSERT INTO t SELECT generate_series(1, 100000), repeat('x', 100)"));
  source.Sql("INSERT INTO t VALUES (-1, 'small'), (-2, 'small')");
  Must(large.Run(R"(UPDATE t SET pad = 'large' WHERE id = -1;
                    SAVEPOINT s; DELETE FROM t WHERE id % 2 = 0; ROLLBACK TO s;
                    INSERT INTO t SELECT generate_series(100001, 200000), repeat('x', 100))"));
  source.Sql("UPDATE t SET pad = 'later' WHERE id = -2");
  Must(large.Run("COMMIT"));
  const CountedRun run = CountedCatchUp(*this);
  EXPECT_THAT(run.log, Names("while it arrives"));
  EXPECT_EQ(run.fallbacks, 0);
  ExpectEqual();
  EXPECT_EQ(target.Sql("SELECT count(DISTINCT xmin::text) FROM t"), "1");
}

TEST_F(ApplyTest, ThousandTablesInOneBatchStayWithinTheMemoryLimit) {
  const auto for_each_table = [](const std::string& sql) {
    return absl::StrCat("DO $$ BEGIN FOR i IN 1..1000 LOOP EXECUTE format('", sql,
                        "', 't' || i); END LOOP; END $$");
  };
  Attach(for_each_table("CREATE TABLE %I (id int PRIMARY KEY, n int, pad char(500))"));
  source.Sql(
      for_each_table("INSERT INTO %1$I SELECT g, 0, g FROM generate_series(1, 100) g;"
                     "UPDATE %1$I SET n = 1 WHERE id < 30; DELETE FROM %1$I WHERE id < 9"));
  const auto program = Start({"--endpos=now", "--memory-limit=16MB"});
  program->Wait(0);
  ExpectEqual();
  // The limit, the program itself with its threads, and the definitions of the tables.
  program->ExpectPeakMemoryBelow((16 + 18) * kMiB + 1000 * (12 * kKiB));
}

TEST_F(ApplyTest, TypesWithoutABinaryFormStayBatched) {
  Attach(R"(CREATE TYPE grant_note AS (acl aclitem, note text);
            CREATE TABLE t (id int PRIMARY KEY, notes grant_note[], rel regclass, body text))");
  source.Sql(R"(INSERT INTO t SELECT g, ARRAY[('=r/pg_monitor', 'x')::grant_note], 't', E'\\.\t\n'
                FROM generate_series(1, 2000) g)");
  EXPECT_THAT(CatchUp(), Names("as text", "no portable binary form"));
  ExpectEqual();
  EXPECT_EQ(Statements("t"), 1);
}

TEST_F(ApplyTest, TypeThatIsAlwaysSentAsTextLeavesTheStreamBinary) {
  Attach(R"(CREATE TABLE t (id int PRIMARY KEY, acl aclitem, at timestamptz);
            CREATE TABLE bag (acl aclitem); ALTER TABLE bag REPLICA IDENTITY FULL;
            CREATE TABLE plain (id int PRIMARY KEY))");
  source.Sql(R"(INSERT INTO t SELECT g, '=r/pg_monitor', now() FROM generate_series(1, 100) g;
                INSERT INTO bag VALUES ('=r/pg_monitor'), (NULL); INSERT INTO plain VALUES (1))");
  std::string output = CatchUp();
  source.Sql(
      "UPDATE t SET acl = '=w/pg_monitor' WHERE id < 50; UPDATE bag SET acl = '=w/pg_monitor'");
  output += CatchUp();
  EXPECT_THAT(output, ::testing::Not(Names("as text")));
  ExpectEqual();
}

TEST_F(ApplyTest, KeysThatRowsTakeFromEachOtherKeepWhatOnlyTheTargetHas) {
  Attach(
      R"(CREATE TABLE t (id int PRIMARY KEY, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
            INSERT INTO t SELECT g, repeat(g::text, 3000) FROM generate_series(1, 200) g)");
  target.Sql("ALTER TABLE t ADD was int; UPDATE t SET was = id");
  source.Sql(R"(DO $$ BEGIN
      FOR i IN 1..50 LOOP
          UPDATE t SET id = 0 WHERE id = i; UPDATE t SET id = i WHERE id = i + 50;
          UPDATE t SET id = i + 50 WHERE id = 0; END LOOP;
      FOR i IN REVERSE 200..101 LOOP UPDATE t SET id = i + 1 WHERE id = i; END LOOP; END $$)");
  EXPECT_EQ(CountedCatchUp(*this).fallbacks, 0);
  EXPECT_EQ(target.Sql("SELECT count(*) FROM t WHERE body = repeat(was::text, 3000)"), "200");
  EXPECT_LE(Statements("t"), 2);
  target.Sql("ALTER TABLE t DROP was");
  ExpectEqual();
}

TEST_F(ApplyTest, KeyThatARowHadOnlyInBetweenStillConflicts) {
  Attach("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
  target.Sql("INSERT INTO t VALUES (2)");
  source.Sql("BEGIN; UPDATE t SET id = 2; UPDATE t SET id = 3; COMMIT");
  EXPECT_THAT(CatchUp({}, 3), Names("update_exists"));
  EXPECT_EQ(target.Sql("TABLE t ORDER BY 1"), "1\n2");
}

TEST_F(ApplyTest, SwitchesToTextForAColumnThatAppearsMidstream) {
  Attach("CREATE TABLE t (id int PRIMARY KEY)");
  for (const std::string column : {"aclitem[] DEFAULT '{=r/pg_monitor}'", "regclass DEFAULT 't'"}) {
    const auto program = Follow();
    for (Database* side : {&target, &source}) side->Sql("ALTER TABLE t ADD extra " + column);
    source.Sql("INSERT INTO t SELECT count(*) FROM t");
    WaitUntilApplied(*program);
    ExpectEqual();
    EXPECT_THAT(program->Output(), Names("as text"));
    for (Database* side : {&target, &source}) side->Sql("ALTER TABLE t DROP extra");
  }
}

TEST_F(ApplyTest, TargetMayHaveOtherColumnsTypesAndPartitions) {
  source.Sql("CREATE TABLE item (id int PRIMARY KEY, a int, b int)");
  target.Sql(R"(
      CREATE TABLE item (b float4, note text DEFAULT 'x', a int, id bigint PRIMARY KEY)
          PARTITION BY RANGE (id);
      CREATE TABLE low PARTITION OF item FOR VALUES FROM (0) TO (50);
      CREATE TABLE high PARTITION OF item DEFAULT)");
  Attach();
  source.Sql("INSERT INTO item SELECT g, 1, 42 FROM generate_series(1, 100) g");
  CatchUp();
  EXPECT_EQ(Statements("item"), 1);
  source.Sql("UPDATE item SET id = 500 WHERE id = 1; DELETE FROM item WHERE id = 2");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT count(*), max(id), sum(a), sum(b), min(note) FROM item"),
            "99|500|99|4158|x");
}

TEST_F(ApplyTest, TypesThatShareOnlyTheirNameAreNotPassedInBinary) {
  source.Sql("CREATE DOMAIN amount AS int4; CREATE TABLE t (id int PRIMARY KEY, a amount[])");
  target.Sql("CREATE DOMAIN amount AS float4; CREATE TABLE t (id int PRIMARY KEY, a amount[])");
  Attach();
  source.Sql("INSERT INTO t SELECT generate_series(1, 100), '{42}'");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT DISTINCT a::text FROM t"), "{42}");
}

TEST_F(ApplyTest, ColumnAlteredOnTheTargetMeanwhileIsNotMisread) {
  Attach("CREATE TABLE t (id int PRIMARY KEY, n int4)");
  const auto program = Follow();
  source.Sql("INSERT INTO t VALUES (0, 42)");
  WaitUntilApplied(*program);
  target.Sql("ALTER TABLE t ALTER n TYPE float4");
  source.Sql("INSERT INTO t SELECT generate_series(1, 100), 42");
  WaitUntilApplied(*program);
  EXPECT_EQ(target.Sql("SELECT n, count(*) FROM t GROUP BY n"), "42|101");
}

TEST_F(ApplyTest, KeylessRowsAreMatchedWithinTheRightPartition) {
  source.Sql("CREATE TABLE t (zone int, v numeric); ALTER TABLE t REPLICA IDENTITY FULL");
  target.Sql(R"(CREATE TABLE t (zone int, v numeric(5,2)) PARTITION BY LIST (zone);
                CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
                CREATE TABLE two PARTITION OF t FOR VALUES IN (2))");
  Attach();
  source.Sql(R"(INSERT INTO t VALUES (1, 1.5), (2, 1.5), (2, 7);
                DELETE FROM t WHERE zone = 2 AND v = 1.5; UPDATE t SET zone = 1 WHERE v = 7)");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT * FROM t ORDER BY v"), "1|1.50\n1|7.00");
}

TEST_F(ApplyTest, ReplicaTriggerSeesEveryChangeInSourceOrder) {
  source.Sql("CREATE TABLE item (id int PRIMARY KEY); CREATE TABLE plain (id int PRIMARY KEY)");
  target.Sql(R"(
      CREATE TABLE item (id int PRIMARY KEY); CREATE TABLE plain (id int PRIMARY KEY);
      CREATE TABLE audit (n serial, seen text);
      CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
          INSERT INTO audit (seen) SELECT left(TG_OP, 1) || count(*) FROM plain; RETURN NULL;
          END $$;
      CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON item
          FOR EACH ROW EXECUTE FUNCTION note();
      ALTER TABLE item ENABLE REPLICA TRIGGER note)");
  Attach();
  source.Sql(R"(BEGIN; INSERT INTO plain VALUES (1); INSERT INTO item VALUES (1);
                INSERT INTO plain VALUES (2); UPDATE item SET id = 2; DELETE FROM plain;
                DELETE FROM item; COMMIT)");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT string_agg(seen, ' ' ORDER BY n) FROM audit"), "I1 U2 D0");
}

TEST_F(ApplyTest, OperatorsInTheRolesSearchPathAreNotUsed) {
  target.Sql(absl::StrCat(R"(
      CREATE FUNCTION never(int, int) RETURNS bool LANGUAGE sql AS 'SELECT false';
      CREATE FUNCTION never(oid, oid) RETURNS bool LANGUAGE sql AS 'SELECT false';
      CREATE FUNCTION never(text, text) RETURNS bool LANGUAGE sql AS 'SELECT false';
      CREATE OPERATOR = (FUNCTION = never, LEFTARG = int, RIGHTARG = int);
      CREATE OPERATOR = (FUNCTION = never, LEFTARG = oid, RIGHTARG = oid);
      CREATE OPERATOR = (FUNCTION = never, LEFTARG = text, RIGHTARG = text);
      ALTER DATABASE )",
                          target.name(), " SET search_path = public, pg_catalog"));
  Attach(R"(CREATE TABLE keyed (id int PRIMARY KEY, v int); CREATE TABLE bare (v int);
            ALTER TABLE bare REPLICA IDENTITY FULL)");
  source.Sql(R"(INSERT INTO keyed VALUES (1, 1); UPDATE keyed SET v = 2;
                INSERT INTO bare VALUES (1); UPDATE bare SET v = 2)");
  CatchUp();
  ExpectEqual();
}

TEST_F(ApplyTest, TruncateRestartsIdentityAndNeverCascades) {
  Attach("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES");
  target.Sql("CREATE TABLE mine (id int REFERENCES t); INSERT INTO mine VALUES (1)");
  source.Sql("TRUNCATE t RESTART IDENTITY CASCADE");
  EXPECT_THAT(CatchUp({}, 1), Names("rejects TRUNCATE", "\"mine\""));
  EXPECT_EQ(target.Sql("TABLE mine"), "1");
  target.Sql("DROP TABLE mine");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT count(*), nextval('t_id_seq') FROM t"), "0|1");
}

TEST_F(ApplyTest, ValueThatTheStreamLacksIsNeverWrittenAsNull) {
  if (source.Connect().server_version() < 150000) GTEST_SKIP() << "row filters need PostgreSQL 15";
  for (Database* side : {&source, &target}) {
    side->Sql(
        "CREATE TABLE t (id int PRIMARY KEY, body text); ALTER TABLE t ALTER body SET STORAGE "
        "EXTERNAL");
  }
  source.Sql(R"(INSERT INTO t VALUES (1, repeat('x', 9000));
                CREATE PUBLICATION pgbarge FOR TABLE t WHERE (id > 1))");
  Attach();
  source.Sql("UPDATE t SET id = 2");
  EXPECT_THAT(CatchUp({}, 1), Names("\"public.t\"", "column \"body\""));
  EXPECT_EQ(target.Sql("SELECT count(*) FROM t"), "0");
}

TEST_F(ApplyTest, StateOfAnotherReplicationOnTheSourceIsLeftAlone) {
  source.Sql(R"(CREATE SCHEMA pgbarge; CREATE TABLE pgbarge.progress (slot text PRIMARY KEY);
                CREATE PUBLICATION pgbarge FOR ALL TABLES)");
  Attach("CREATE TABLE t (id int PRIMARY KEY)");
  source.Sql(R"(INSERT INTO pgbarge.progress VALUES ('upstream'); TRUNCATE pgbarge.progress, t;
                TRUNCATE pgbarge.progress; INSERT INTO t VALUES (1))");
  CatchUp();
  ExpectEqual();
  EXPECT_EQ(target.Sql("SELECT slot FROM pgbarge.progress"), "pgbarge");
}

}  // namespace
}  // namespace pgbarge::test::apply_test
