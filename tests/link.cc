#include "tests/link.h"

#include "lib/catalog/slots.h"

namespace pgbarge::test {
namespace {

Flags With(Flags flags, const Flags& more) {
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

}  // namespace

std::unique_ptr<Program> Link::Start(const Flags& flags) const {
  return std::make_unique<Program>(
      With({"replicate", "--source", source.Uri(), "--target", target.Uri()}, flags));
}

std::string Link::CatchUp(const Flags& flags, int exit_code) const {
  std::string output = Start(With({"--endpos=now"}, flags))->Wait(exit_code);
  EXPECT_THAT(output, ::testing::Not(Names(SourceCluster().password())));
  EXPECT_THAT(output, ::testing::Not(Names(TargetCluster().password())));
  return output;
}

void Link::Attach(const std::string& sql, const Flags& flags) {
  source.Sql(sql);
  target.Sql(sql);
  CatchUp(With({"--copy-data=false"}, flags));
}

std::unique_ptr<Program> Link::Follow(const Flags& flags) {
  std::unique_ptr<Program> program = Start(flags);
  program->WaitForOutput("replicating slot");
  source.WaitForRow("SELECT FROM pg_stat_replication WHERE state = 'streaming'");
  return program;
}

void Link::WaitUntilApplied(Program& program) {
  pg::Connection session = source.Connect();
  const std::string now = Must(catalog::CurrentPosition(session)).ToString();
  WaitUntil("the target to reach " + now, [&] {
    program.ExpectRunning();
    return target.Sql("SELECT lsn >= '" + now + "' FROM pgbarge.progress") == "t";
  });
}

void Link::ExpectEqual() {
  const auto expected = source.Digest();
  EXPECT_FALSE(expected.empty());
  EXPECT_THAT(target.Digest(), ::testing::IsSupersetOf(expected));
  EXPECT_EQ(target.Sql("SELECT kind, table_name, key FROM pgbarge.conflicts LIMIT 5"), "");
}

}  // namespace pgbarge::test
