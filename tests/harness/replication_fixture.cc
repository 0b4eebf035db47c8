#include "tests/harness/replication_fixture.h"

#include "absl/strings/str_format.h"
#include "lib/source/slots.h"

namespace pgbarge::test {

Flags With(Flags flags, const Flags& more) {
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

std::string Replication::Command(const std::string& command, const Flags& flags,
                                 int exit_code) const {
  std::string output =
      Program(With({command, "--source", source.Uri(), "--target", target.Uri()}, flags))
          .Wait(exit_code);
  EXPECT_THAT(output, ::testing::Not(Names(source.cluster().password())));
  EXPECT_THAT(output, ::testing::Not(Names(target.cluster().password())));
  return output;
}

std::unique_ptr<Program> Replication::Start(const Flags& flags) const {
  return std::make_unique<Program>(
      With({"replicate", "--source", source.Uri(), "--target", target.Uri()}, flags));
}

std::string Replication::CatchUp(const Flags& flags, int exit_code) const {
  return Command("replicate", With({"--endpos=now"}, flags), exit_code);
}

void Replication::Both(const std::string& sql) {
  source.Sql(sql);
  target.Sql(sql);
}

void Replication::Attach(const std::string& sql, const Flags& flags) {
  Both(sql);
  CatchUp(With({kNoCopy}, flags));
}

std::unique_ptr<Program> Replication::Follow(const Flags& flags) {
  std::unique_ptr<Program> program = Start(flags);
  program->WaitForOutput("replicating slot");
  source.WaitForRow("SELECT FROM pg_stat_replication WHERE state = 'streaming'");
  return program;
}

void Replication::WaitUntilApplied(Program& program) {
  pg::Connection session = source.Connect();
  const std::string now = Must(source::CurrentWalLsn(session)).ToString();
  WaitUntil("the target to reach " + now, [&] {
    program.ExpectRunning();
    return target.Sql("SELECT lsn >= '" + now + "' FROM pgbarge.progress") == "t";
  });
}

void Replication::GiveTargetTablesToAnOwner() {
  target.Sql(absl::StrFormat(R"(
      CREATE ROLE %1$s IN ROLE pg_read_all_data; -- For USAGE on every schema.
      CREATE FUNCTION public.is_run_by_owner() RETURNS bool LANGUAGE plpgsql
          AS $$ BEGIN RETURN current_user = '%1$s'; END $$;
      DO $$ DECLARE t record; BEGIN
          FOR t IN SELECT oid::regclass AS name,                           oid IN (SELECT inhrelid FROM pg_inherits) AS has_parent FROM pg_class
                   WHERE relkind IN ('r', 'p') AND oid >= 16384
                     AND relnamespace::regnamespace::text <> 'pgbarge' LOOP
              EXECUTE format('ALTER TABLE %%s OWNER TO %1$s', t.name);
              CONTINUE WHEN t.has_parent;
              EXECUTE format('ALTER TABLE %%s ADD CHECK (public.is_run_by_owner()) NOT VALID', t.name);
          END LOOP;
      END $$)",
                             "owner_of_" + target.name()));
}

void Replication::ExpectEqual() {
  const auto expected = source.Digest();
  EXPECT_FALSE(expected.empty());
  EXPECT_THAT(target.Digest(), ::testing::IsSupersetOf(expected));
  EXPECT_EQ(target.Sql("SELECT kind, table_name, key FROM pgbarge.conflicts LIMIT 5"), "");
}

std::string Replication::Traces() {
  return source.Sql(R"(SELECT 'publication ' || pubname FROM pg_publication UNION ALL
                       SELECT 'schema ' || nspname FROM pg_namespace WHERE nspname = 'pgbarge_capture' UNION ALL
                       SELECT 'slot ' || slot_name FROM pg_replication_slots)") +
         target.Sql("SELECT 'schema' FROM pg_namespace WHERE nspname = 'pgbarge'");
}

}  // namespace pgbarge::test
