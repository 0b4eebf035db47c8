#include "lib/replicator/preflight/start_checks.h"

#include "lib/base/testing.h"

namespace pgbarge::replicator {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class StartChecksTest : public ::testing::Test {
 protected:
  void AddSlot() {
    facts_.slot = {.plugin = "pgoutput", .in_this_database = true, .confirmed = Lsn(100)};
  }
  source::Publication& AddPublication(const std::string& name = "pgbarge") {
    return facts_.publications[name] = {.oid = 7, .xmin = "500"};
  }
  void FinishFirstStart() {
    AddSlot();
    AddPublication();
    facts_.start = Start::kResume;
    facts_.record = {.slot = "pgbarge",
                     .publication = "pgbarge",
                     .publication_oid = 7,
                     .owns_publication = true,
                     .owns_slot = true,
                     .source_timeline = {.id = 1},
                     .publication_xmin = "500"};
    facts_.progress = {.position = Lsn(200)};
    facts_.wal_end = {.lsn = Lsn(300)};
  }

  StartPlan Plan() const { return PlanStart(options_, facts_, identity_); }

  std::vector<std::string> Blockers() const {
    Findings findings;
    if (facts_.is_set_up()) {
      CheckResume(options_, facts_, Plan(), identity_, findings);
    } else {
      CheckFirstStart(options_, facts_, Plan(), /*knows_target=*/true, findings);
    }
    std::vector<std::string> names;
    for (const Finding& finding : findings.Sorted()) {
      if (finding.severity == Severity::kBlocker) names.push_back(finding.name);
    }
    return names;
  }

  Options options_;
  Facts facts_;
  source::SystemIdentity identity_ = {.timelines = {{.id = 1}}};
};

TEST_F(StartChecksTest, AFirstStartOwnsWhatItCreates) {
  EXPECT_THAT(Blockers(), IsEmpty());
  EXPECT_TRUE(Plan().replication.owns_slot);
  EXPECT_TRUE(Plan().replication.owns_publication);
  EXPECT_TRUE(Plan().request.must_fill);
}

TEST_F(StartChecksTest, AUsersPublicationIsUsedAsItIs) {
  AddPublication();
  EXPECT_FALSE(Plan().replication.owns_publication);
  EXPECT_FALSE(Plan().request.must_fill);
  options_.tables = "orders";
  EXPECT_THAT(Blockers(), ElementsAre("other_selection"));
}

TEST_F(StartChecksTest, APublicationLeftByTheSameSlotIsFilledAgain) {
  AddPublication().comment.slots = {"pgbarge"};
  EXPECT_TRUE(Plan().request.must_fill);
  facts_.publications["pgbarge"].comment.slots.insert("other");
  EXPECT_FALSE(Plan().request.must_fill);
}

TEST_F(StartChecksTest, APublicationInAnotherLetterCaseIsNotDuplicated) {
  AddPublication("PgBarge");
  EXPECT_THAT(Blockers(), ElementsAre("other_publication"));
}

TEST_F(StartChecksTest, ASlotIsAdoptedOnlyWithoutACopyAndIfPgbargeNeverReadIt) {
  AddSlot();
  EXPECT_THAT(Blockers(), ElementsAre("slot_unusable", "publication_missing"));
  AddPublication();
  options_.copy_data = false;
  EXPECT_THAT(Blockers(), IsEmpty());
  facts_.has_slot_record = true;
  EXPECT_THAT(Blockers(), ElementsAre("slot_forgotten"));
  facts_.has_slot_record = false;
  AddPublication("other").comment.slots = {"pgbarge"};
  EXPECT_THAT(Blockers(), ElementsAre("slot_forgotten"));
}

TEST_F(StartChecksTest, AResumeNeedsTheSlotAtOrBeforeTheTarget) {
  FinishFirstStart();
  facts_.slot->confirmed = Lsn(200);
  EXPECT_THAT(Blockers(), IsEmpty());
  facts_.slot->confirmed = Lsn(201);
  EXPECT_THAT(Blockers(), ElementsAre("slot_ahead"));
  facts_.slot.reset();
  EXPECT_THAT(Blockers(), ElementsAre("slot_missing"));
}

TEST_F(StartChecksTest, AResumeNeedsTheSamePublicationUnaltered) {
  FinishFirstStart();
  facts_.publications["pgbarge"].xmin = "501";
  EXPECT_THAT(Blockers(), ElementsAre("publication_altered"));
  facts_.record->publication_xmin = "";
  EXPECT_THAT(Blockers(), IsEmpty());
  facts_.publications["pgbarge"].deletes = false;
  EXPECT_THAT(Blockers(), ElementsAre("publication_altered"));
  facts_.publications["pgbarge"].oid = 8;
  EXPECT_THAT(Blockers(), ElementsAre("publication_missing"));
}

TEST_F(StartChecksTest, AResumeNeedsWalThatContainsTheTargetsLsn) {
  FinishFirstStart();
  identity_.timelines.push_back({.id = 2, .start = Lsn(200)});
  EXPECT_THAT(Blockers(), IsEmpty());
  identity_.timelines.back().start = Lsn(199);
  EXPECT_THAT(Blockers(), ElementsAre("source_diverged"));
  identity_.timelines = {{.id = 3}};
  EXPECT_THAT(Blockers(), ElementsAre("source_diverged"));
  identity_.timelines = {{.id = 1}};
  facts_.wal_end.lsn = Lsn(199);
  EXPECT_THAT(Blockers(), ElementsAre("source_diverged"));
}

TEST_F(StartChecksTest, AResumeKeepsItsSelection) {
  FinishFirstStart();
  facts_.record->tables = "orders";
  EXPECT_THAT(Blockers(), IsEmpty());
  options_.tables = "orders,items";
  EXPECT_THAT(Blockers(), ElementsAre("other_selection"));
}

}  // namespace
}  // namespace pgbarge::replicator
