#include "lib/cdc/reconnect_loop.h"

#include <deque>

#include "lib/base/testing.h"

namespace pgbarge::cdc {
namespace {

// Sessions that end as listed, and then one that succeeds.
class ScriptedSessions : public ReconnectLoop {
 public:
  explicit ScriptedSessions(std::deque<absl::Status> failures)
      : ReconnectLoop(/*binary=*/true, Never()), failures_(std::move(failures)) {}

  using ReconnectLoop::binary_;
  using ReconnectLoop::RunSessions;

  bool may_retry = true;
  bool makes_progress = false;
  uint64_t sessions = 0;

 private:
  absl::Status RunSession() override {
    return sessions < failures_.size() ? failures_[sessions++] : absl::OkStatus();
  }
  Lsn resume_lsn() const override { return Lsn(makes_progress ? sessions : 0); }
  bool MayRetry(const absl::Status& /*failure*/) const override { return may_retry; }
  bool NeedsText(const absl::Status& failure) const override { return failure.message() == "text"; }

  std::deque<absl::Status> failures_;
};

TEST(ReconnectLoopTest, RetriesALostConnectionButNoRefusal) {
  const absl::Status refusal = absl::FailedPreconditionError("no");
  EXPECT_EQ(ScriptedSessions({absl::UnavailableError("lost"), refusal}).RunSessions({}), refusal);
}

TEST(ReconnectLoopTest, RetriesNothingThatItsOwnerForbids) {
  ScriptedSessions loop({absl::UnavailableError("lost")});
  loop.may_retry = false;
  EXPECT_THAT(loop.RunSessions({}), StatusIs(absl::StatusCode::kUnavailable, "lost"));
}

TEST(ReconnectLoopTest, SwitchesToTextOnce) {
  ScriptedSessions loop({absl::InternalError("text"), absl::InternalError("text")});
  EXPECT_THAT(loop.RunSessions({}), StatusIs(absl::StatusCode::kInternal, "text"));
  EXPECT_FALSE(loop.binary_);
  EXPECT_EQ(loop.sessions, 2);
}

TEST(ReconnectLoopTest, GivesUpOnDamageOnlyWithoutProgress) {
  const std::deque<absl::Status> damaged(3, absl::DataLossError("damaged"));
  EXPECT_EQ(ScriptedSessions(damaged).RunSessions({}), damaged.front());
  ScriptedSessions loop(damaged);
  loop.makes_progress = true;
  EXPECT_OK(loop.RunSessions({}));
}

}  // namespace
}  // namespace pgbarge::cdc
