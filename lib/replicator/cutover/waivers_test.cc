#include "lib/replicator/cutover/waivers.h"

#include "lib/base/testing.h"

namespace pgbarge::replicator {
namespace {

Finding Warning(const std::string& name, const std::string& object = "public.t") {
  return {.severity = Severity::kWarning, .name = name, .object = object, .message = name + object};
}

bool Blocks(const std::vector<Finding>& findings, const std::vector<std::string>& accepted = {}) {
  return ApplyCutoverRules(findings, accepted).HasBlocker();
}

TEST(CutoverRulesTest, AKindWithoutARowBlocksAndCannotBeAccepted) {
  EXPECT_TRUE(Blocks({Warning("invented_today")}, {"invented_today"}));
}

TEST(CutoverRulesTest, AHarmlessKindPassesOnlyAsAWarning) {
  Finding finding = Warning("missing_privilege");
  EXPECT_FALSE(Blocks({finding}));
  finding.severity = Severity::kBlocker;
  EXPECT_TRUE(Blocks({finding}, {"missing_privilege"}));
}

TEST(CutoverRulesTest, TheOfferedWordAcceptsOnlyItsFinding) {
  Finding finding = Warning("schema_drift");
  const std::string fix = ApplyCutoverRules({finding}, {}).Sorted().front().fix;
  const std::string word = fix.substr(fix.rfind('=') + 1);
  EXPECT_FALSE(Blocks({finding}, {word}));
  finding.message += " and more";
  EXPECT_TRUE(Blocks({finding}, {word}));
}

TEST(CutoverRulesTest, AnObjectsNameAcceptsOnlyASoleFinding) {
  EXPECT_FALSE(Blocks({Warning("schema_drift")}, {"t"}));
  EXPECT_TRUE(Blocks({Warning("schema_drift"), Warning("rows_differ")}, {"t"}));
}

}  // namespace
}  // namespace pgbarge::replicator
