// Each file in cases/ has the sections "-- schema" and "-- before", run on both sides, and
// "-- changes", run on the source. The target must end up with the source's rows.
#include <csignal>
#include <filesystem>
#include <fstream>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "tests/apply/counted_catch_up.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::cases_test {
namespace {

std::vector<std::string> CaseNames() {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator("tests/apply/cases")) {
    names.push_back(file.path().stem());
  }
  absl::c_sort(names);
  return names;
}

class CaseTest : public ReplicationTest, public ::testing::WithParamInterface<std::string> {
 protected:
  CaseTest() {
    std::ifstream file("tests/apply/cases/" + GetParam() + ".sql");
    std::string* section = &setup_;
    for (std::string line; std::getline(file, line);) {
      if (line == "-- changes") section = &changes_;
      *section += line + "\n";
    }
    EXPECT_NE(changes_, "");
  }

  // A fallback would hide a fault in the batched path. A case may say that it needs a
  // replay, in which its buffer is written again.
  void ExpectNoFallback(const CountedRun& run) const {
    EXPECT_EQ(run.fallbacks, absl::StrContains(setup_, "-- Falls back") ? 2 : 0);
  }

  std::string setup_;
  std::string changes_;
};

TEST_P(CaseTest, AsABacklog) {
  Attach(setup_);
  source.Sql(changes_);
  ExpectNoFallback(CountedCatchUp(*this));
  ExpectEqual();
}

TEST_P(CaseTest, AsABacklogInText) {
  Attach(setup_ + "CREATE TABLE forces_text (r regclass PRIMARY KEY)");
  source.Sql(changes_);
  const CountedRun run = CountedCatchUp(*this);
  EXPECT_THAT(run.log, Names("as text"));
  ExpectNoFallback(run);
  ExpectEqual();
}

TEST_P(CaseTest, AsTheTablesOwner) {
  Attach(setup_);
  GiveTargetTablesToAnOwner();
  source.Sql(changes_);
  ExpectNoFallback(CountedCatchUp(*this));
  ExpectEqual();
}

TEST_P(CaseTest, AfterACopy) {
  source.Sql(setup_);
  CatchUp();
  ExpectEqual();
  source.Sql(changes_);
  CatchUp();
  ExpectEqual();
  Command("verify");
}

TEST_P(CaseTest, WhileFollowing) {
  Attach(setup_);
  const auto program = Follow();
  source.Sql(changes_);
  WaitUntilApplied(*program);
  ExpectEqual();
  EXPECT_THAT(program->Signal(SIGTERM, 0), Names("stopped at"));
}

INSTANTIATE_TEST_SUITE_P(, CaseTest, ::testing::ValuesIn(CaseNames()), [](const auto& info) {
  return absl::StrReplaceAll(info.param, {{"-", "_"}});
});

}  // namespace
}  // namespace pgbarge::test::cases_test
