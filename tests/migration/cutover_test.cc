#include <csignal>

#include "tests/harness/proxy.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::cutover_test {
namespace {

using ::testing::Not;

constexpr const char* kSchema = R"(
    CREATE TABLE item (id serial PRIMARY KEY, n int); INSERT INTO item (n) VALUES (1), (2);
    CREATE TABLE event (day int PRIMARY KEY) PARTITION BY RANGE (day);
    CREATE TABLE early PARTITION OF event FOR VALUES FROM (0) TO (10);
    CREATE TYPE mood AS ENUM ('low'); CREATE VIEW seen AS SELECT id FROM item)";

class CutoverTest : public ReplicationTest {
 protected:
  CutoverTest() {
    source.Sql(kSchema);
    CatchUp();
  }

  // Sessions under pgbarge's own name are not listed as writers.
  pg::Connection Application() {
    pg::Connection session = source.Connect();
    Must(session.Run("SET application_name = 'shop_app'"));
    return session;
  }
};

TEST_F(CutoverTest, CopiesSequencesAndNeverSetsOneBack) {
  Both(R"(CREATE SEQUENCE down INCREMENT -2; CREATE SEQUENCE unused START 500;
          CREATE SEQUENCE "Set"; CREATE SEQUENCE tight MAXVALUE 20)");
  source.Sql(R"(SELECT nextval('down'), nextval('down'), setval('"Set"', 70, false);
                INSERT INTO item (n) VALUES (3))");
  constexpr const char* kNext = R"(SELECT nextval('item_id_seq'), nextval('down'),
                                          nextval('unused'), nextval('"Set"'))";
  EXPECT_THAT(Command("cutover"), Names("has everything", "safe to switch", "pgbarge drop"));
  ExpectEqual();
  EXPECT_EQ(target.Sql(kNext), "4|-5|500|70");
  Command("cutover");
  EXPECT_EQ(target.Sql(kNext), "5|-7|501|71");
  EXPECT_THAT(Command("cutover", {"--sequence-gap=100"}, 1), Names("tight", "--sequence-gap"));
  Command("cutover", {"--sequence-gap=10"});
  EXPECT_EQ(target.Sql(kNext), "14|-25|510|80");
}

TEST_F(CutoverTest, RefreshesViewsInOrder) {
  Both(R"(CREATE VIEW middle AS SELECT 1::int8 AS total;
          CREATE MATERIALIZED VIEW outer_one AS TABLE middle;
          CREATE MATERIALIZED VIEW inner_one AS SELECT sum(n) AS total FROM item;
          CREATE OR REPLACE VIEW middle AS TABLE inner_one)");
  source.Sql("INSERT INTO item (n) VALUES (10)");
  EXPECT_THAT(Command("cutover", {"--refresh=false"}), Names("inner_one, public.outer_one"));
  EXPECT_EQ(target.Sql("TABLE outer_one"), "1");
  Command("cutover");
  EXPECT_EQ(target.Sql("TABLE outer_one"), "13");
}

TEST_F(CutoverTest, RefusesUnderAWriter) {
  for (const bool is_running : {false, true}) {
    const auto program = is_running ? Follow() : nullptr;
    const std::jthread writer([session = Application()](const std::stop_token& stop) mutable {
      while (!stop.stop_requested() && session.Run("UPDATE item SET n = n + 1").ok() &&
             session.Run("SELECT pg_sleep(2)").ok()) {
      }
    });
    source.WaitForRow("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
    EXPECT_THAT(Command("cutover", {}, 1), Names("still being written", "shop_app"));
  }
  source.SetDefault("default_transaction_read_only = on");
  Command("cutover");
  ExpectEqual();
}

TEST_F(CutoverTest, RefusesWhileATransactionThatHasWrittenIsOpen) {
  pg::Connection session = Application();
  Must(session.Run("BEGIN; DELETE FROM item"));
  EXPECT_THAT(Command("cutover", {"--accept-missing=source"}, 1), Names("is open", "shop_app"));
}

TEST(CutoverPreparedTest, IsARefusal) {
  const auto cluster = NewSourceCluster({{"max_prepared_transactions", "1"}});
  Replication link(*cluster, TargetCluster());
  link.Attach(kSchema);
  link.source.Sql("BEGIN; DELETE FROM item; PREPARE TRANSACTION 'undecided'");
  EXPECT_THAT(link.Command("cutover", {}, 1), Names("COMMIT PREPARED 'undecided'"));
  link.source.Sql("COMMIT PREPARED 'undecided'");
  link.Command("cutover");
  link.ExpectEqual();
}

TEST_F(CutoverTest, GivesUpAtTheTimeoutAndStopsAtAConflict) {
  source.Sql("INSERT INTO item (n) VALUES (3)");
  pg::Connection blocker = target.Connect();
  Must(blocker.Run("BEGIN; INSERT INTO item VALUES (3, 0)"));
  EXPECT_THAT(Command("cutover", {"--timeout=1s"}, 1), Names("did not catch up", "--timeout"));
  Must(blocker.Run("COMMIT"));
  EXPECT_THAT(Command("cutover", {}, 3), Names("insert_exists"));
  EXPECT_THAT(Command("cutover", {"--on-conflict=overwrite"}),
              Names("has everything", "safe to switch"));
}

struct NotReplicated {
  const char* name;
  const char* sql;  // Repeating it on the target fixes it, unless there is a word to accept it.
  const char* message;
  const char* accepted = nullptr;
};

class NotReplicatedTest : public CutoverTest,
                          public ::testing::WithParamInterface<NotReplicated> {};

TEST_P(NotReplicatedTest, IsARefusal) {
  const NotReplicated& gap = GetParam();
  CatchUp({kNoDdl});
  source.Sql(gap.sql);
  EXPECT_THAT(Command("cutover", {"--accept-missing=other"}, 1),
              AllOf(Names(gap.message, "--accept-missing"), Not(Names("has everything"))));
  if (gap.accepted != nullptr) {
    Command("cutover", {"--accept-missing", gap.accepted});
    return;
  }
  EXPECT_THAT(Command("status"), Names(gap.message));
  target.Sql(gap.sql);
  Command("cutover");
}

INSTANTIATE_TEST_SUITE_P(
    , NotReplicatedTest,
    ::testing::Values(
        NotReplicated{"Table", "CREATE TABLE fresh (id serial PRIMARY KEY)", "fresh",
                      " Public.Fresh "},
        NotReplicated{"Unlogged", "CREATE UNLOGGED TABLE u AS SELECT 1 AS v", "public.u",
                      "unlogged_table:u,schema_drift:u"},
        NotReplicated{"AddedColumn", "ALTER TABLE item ADD more int", "more"},
        NotReplicated{"DroppedColumn", "ALTER TABLE item DROP n", "public.item.n"},
        NotReplicated{"Retyped", "ALTER TABLE item ALTER n TYPE bigint", "public.item.n"},
        NotReplicated{"Rewritten", "ALTER TABLE item ALTER n TYPE int USING n * 2", "public.item"},
        NotReplicated{"Detached", "ALTER TABLE event DETACH PARTITION early", "public.early"},
        NotReplicated{"DroppedPartition", "DROP TABLE early", "public.early"},
        NotReplicated{"View", "CREATE OR REPLACE VIEW seen AS SELECT id, n FROM item",
                      "public.seen"},
        NotReplicated{"Grant", "GRANT SELECT ON item TO PUBLIC", "privileges on table public.item"},
        NotReplicated{"ColumnGrant", "GRANT UPDATE (n) ON item TO PUBLIC",
                      "privileges on column public.item.n"},
        NotReplicated{"Owner", "ALTER TABLE item OWNER TO pg_monitor",
                      "owner of table public.item"},
        NotReplicated{"ViewOption", "ALTER VIEW seen SET (security_barrier)", "public.seen"},
        NotReplicated{"Index", "CREATE INDEX by_n ON item (n)", "by_n"},
        NotReplicated{"Label", "ALTER TYPE mood ADD VALUE 'high'", "public.mood"},
        NotReplicated{"Sequence", "CREATE SEQUENCE fresh", "public.fresh"}),
    [](const auto& info) { return info.param.name; });

TEST_F(CutoverTest, AChangeToAnyKindOfObjectIsDrift) {
  CatchUp({kNoDdl});
  struct Change {
    const char* create;
    const char* alter;
    const char* name;
  };
  const std::vector<Change> changes = {
      {"ALTER TABLE item ADD counted int GENERATED ALWAYS AS IDENTITY",
       "GRANT USAGE ON SEQUENCE item_counted_seq TO PUBLIC",
       "privileges on sequence of column public.item.counted"},
      {"CREATE FOREIGN DATA WRAPPER wrapper", "ALTER FOREIGN DATA WRAPPER wrapper OPTIONS (a '1')",
       "foreign-data wrapper wrapper"},
      {"CREATE SERVER far FOREIGN DATA WRAPPER wrapper", "ALTER SERVER far OPTIONS (a '1')",
       "server far"},
      {"CREATE FOREIGN TABLE remote () SERVER far", "ALTER FOREIGN TABLE remote OPTIONS (a '1')",
       "foreign table public.remote"},
      {"CREATE SERVER open FOREIGN DATA WRAPPER wrapper",
       "GRANT USAGE ON FOREIGN SERVER open TO PUBLIC", "privileges on server open"},
      {"CREATE TEXT SEARCH DICTIONARY words (TEMPLATE = simple)",
       "ALTER TEXT SEARCH DICTIONARY words (accept = false)", "dictionary public.words"},
      {"CREATE TEXT SEARCH CONFIGURATION prose (COPY = simple)",
       "ALTER TEXT SEARCH CONFIGURATION prose DROP MAPPING FOR url", "configuration public.prose"},
      {"CREATE STATISTICS pair (ndistinct) ON id, n FROM item",
       "DROP STATISTICS pair; CREATE STATISTICS pair (mcv) ON id, n FROM item", "public.pair"},
      {R"(CREATE FUNCTION idle() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
          CREATE EVENT TRIGGER audit ON sql_drop EXECUTE FUNCTION idle())",
       "ALTER EVENT TRIGGER audit DISABLE", "event trigger audit"}};
  for (const Change& change : changes) Both(change.create);
  Command("cutover");
  for (const Change& change : changes) source.Sql(change.alter);
  const std::string refusal = Command("cutover", {}, 1);
  for (const Change& change : changes) {
    EXPECT_THAT(refusal, Names(change.name));
    target.Sql(change.alter);
  }
  Command("cutover");
}

TEST_F(CutoverTest, AnUpdatedExtensionIsDriftWithinOneMajorVersion) {
  CatchUp({kNoDdl});
  Both("CREATE EXTENSION citext VERSION '1.5'");
  source.Sql("ALTER EXTENSION citext UPDATE");
  if (source.Connect().server_version() / 10000 == target.Connect().server_version() / 10000) {
    EXPECT_THAT(Command("cutover", {}, 1), Names("extension citext"));
    target.Sql("ALTER EXTENSION citext UPDATE");
  }
  Command("cutover");
}

TEST_F(CutoverTest, AColumnThatEachEndHasFilledIsCompared) {
  Both("ALTER TABLE item ADD made timestamptz DEFAULT now()");
  EXPECT_THAT(Command("cutover", {}, 1), Names("public.item", "rows differ"));
  source.Sql("UPDATE item SET made = made");
  Command("cutover");
}

TEST_F(CutoverTest, ASkippedChangeBlocksIt) {
  source.Sql("INSERT INTO item VALUES (9, 1)");
  target.Sql("INSERT INTO item VALUES (9, 2)");
  EXPECT_THAT(Command("cutover", {"--on-conflict=skip"}, 1), Names("public.item", "rows differ"));
  Command("cutover", {"--accept-missing=item"});
}

TEST_F(CutoverTest, ChecksAgainAfterALongWait) {
  Both("CREATE MATERIALIZED VIEW slow AS SELECT pg_sleep(2.5)::text WITH NO DATA");
  source.Sql("REFRESH MATERIALIZED VIEW slow");
  Program program({"cutover", "--source", source.Uri(), "--target", target.Uri()});
  program.WaitForOutput("refreshing");
  source.Sql("CREATE TABLE sudden (id int PRIMARY KEY)");
  EXPECT_THAT(program.Wait(1), Names("sudden"));
}

TEST_F(CutoverTest, ANameWithoutItsSchemaAcceptsOnlyOneTable) {
  CatchUp({kNoDdl});
  source.Sql("CREATE SCHEMA archive; CREATE TABLE archive.item (v int)");
  target.Sql("CREATE SCHEMA archive");
  EXPECT_THAT(Command("cutover", {"--accept-missing=item"}, 2),
              Names("public.item", "archive.item", "its schema"));
  Command("cutover", {"--accept-missing=archive.item"});
}

TEST_F(CutoverTest, MaintenanceIsNoDrift) {
  source.Sql(
      "VACUUM FULL; REINDEX TABLE item; TRUNCATE item; CREATE TEMP TABLE t (id serial UNIQUE)");
  EXPECT_THAT(Command("status"), Not(Names("warning")));
  Command("cutover");
  ExpectEqual();
}

// Both ends can decode.
class ReverseTest : public ::testing::Test, public Replication {
 protected:
  explicit ReverseTest(sandbox::Cluster& new_side = NewSide())
      : Replication(SourceCluster(), new_side) {
    source.Sql(kSchema);
    source.Sql("CREATE TABLE bare AS SELECT 1 AS v; CREATE TABLE unwanted (v int)");
    CatchUp({"--keyless=full", "--tables=item,event,bare,unw*", "--exclude-tables=unwanted"});
    source.Sql("INSERT INTO item (n) VALUES (3); DROP TABLE unwanted");
    source.SetDefault("default_transaction_read_only = on");
  }

  static sandbox::Cluster& NewSide() {
    static const auto cluster = NewTargetCluster({{"wal_level", "logical"}});
    return *cluster;
  }

  Flags Back(const Flags& flags = {}) const {
    return With({"--source", target.Uri(), "--target", source.Uri()}, flags);
  }

  void ExpectReverseReplication() {
    target.Sql("INSERT INTO item (n) VALUES (4); UPDATE bare SET v = 2");
    target.Sql("CREATE TABLE late PARTITION OF event DEFAULT; INSERT INTO event VALUES (50)");
    EXPECT_THAT(CatchUp({}, 1), Names("finished", "swap"));
    CatchUp(Back());
    EXPECT_EQ(source.Sql("TABLE event"), "50");
    EXPECT_THAT(Command("cutover", Back()), Names("RESET default_transaction_read_only"));
    ExpectEqual();
    EXPECT_EQ(source.Sql("SELECT nextval('item_id_seq')"), "5");
    EXPECT_THAT(Command("drop"), Names("kept the reverse replication", "swapped"));
    EXPECT_THAT(Command("drop", Back()), Not(Names("kept")));
    EXPECT_EQ(Traces(), "");
    EXPECT_EQ(target.Sql("SELECT slot_name FROM pg_replication_slots"), "");
  }
};

TEST_F(ReverseTest, EndsARunningReplicateAndLeadsBack) {
  const auto program = Follow();
  Command("cutover", {"--reverse"});
  EXPECT_THAT(program->Wait(0), Names("finished"));
  EXPECT_EQ(source.Sql("SELECT slot_name FROM pg_replication_slots"), "");
  EXPECT_THAT(Command("status"), Names("finished"));
  Command("verify");
  ExpectReverseReplication();
}

TEST_F(ReverseTest, IsCompletedAfterAKill) {
  for (const char* text :
       {"pg_drop_replication_slot", "INTO pgbarge.replications", "INTO pgbarge.progress"}) {
    Proxy proxy(source);
    proxy.SetTrap({.text = text, .fault = Proxy::Fault::kCutServer});
    Program program({"cutover", "--reverse", "--source", proxy.Uri(), "--target", target.Uri()});
    WaitUntil("the trap", [&] {
      program.ExpectRunning();
      return proxy.HasSprung();
    });
    program.Signal(SIGKILL, 128 + SIGKILL);
  }
  source.Sql("UPDATE bare SET v = 7");
  EXPECT_THAT(Command("cutover", {"--reverse"}, 1), Names("public.bare", "interrupted"));
  target.Sql("UPDATE bare SET v = 7");
  source.Sql("CREATE TABLE since PARTITION OF event FOR VALUES FROM (10) TO (20)");
  EXPECT_THAT(Command("cutover", {"--reverse"}, 1), Names("has new table public.since"));
  source.Sql("DROP TABLE since");
  Command("cutover", {"--reverse"});
  Command("cutover", {"--reverse"});
  ExpectReverseReplication();
}

TEST_F(ReverseTest, IsNotSafeAgainAfterARollback) {
  Command("cutover", {"--reverse"});
  Command("cutover", Back());
  source.Sql("INSERT INTO item (n) VALUES (5)");
  EXPECT_THAT(Command("cutover", {"--reverse"}, 1), Names("public.item", "drop both directions"));
  Command("drop", Back());
}

TEST_F(ReverseTest, IsNotSafeAgainWithoutItsSlot) {
  Command("cutover", {"--reverse"});
  target.WaitForRow("SELECT FROM pg_replication_slots WHERE NOT active");
  target.Sql("SELECT pg_drop_replication_slot('pgbarge')");
  EXPECT_THAT(Command("cutover", {"--reverse"}, 1),
              Names("reverse replication", "no longer exists"));
}

class ReverseInOneClusterTest : public ReverseTest {
 protected:
  ReverseInOneClusterTest() : ReverseTest(SourceCluster()) {}
};

TEST_F(ReverseInOneClusterTest, ReusesTheSlotsName) {
  Command("cutover", {"--reverse"});
  Command("cutover", {"--reverse"});
  ExpectReverseReplication();
}

TEST_F(CutoverTest, ChecksTheReverseReplicationBeforeItChangesAnything) {
  EXPECT_THAT(Command("cutover", {"--reverse"}, 1), Names("reverse replication", "wal_level"));
  source.Sql("INSERT INTO item (n) VALUES (3)");
  CatchUp();
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::cutover_test
