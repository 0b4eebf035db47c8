// Has the target's pages read in parallel, just before the one writer needs them.
#ifndef PGBARGE_LIB_APPLY_READ_AHEAD_H_
#define PGBARGE_LIB_APPLY_READ_AHEAD_H_

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "lib/apply/plan/step_parts.h"
#include "lib/apply/readers.h"
#include "lib/apply/sender.h"
#include "lib/base/wait.h"

namespace pgbarge::apply {

struct ReadAheadOptions {
  size_t max_readers = 0;
  pg::ConnectOptions target;  // With the encoding and settings of the writer's session.
};

// Decides when readers are worth their connections, and keeps them just ahead of the writer: the
// target may cache less than one buffer touches. Nothing that befalls a reader is an error.
class ReadAhead {
 public:
  using Writer = absl::FunctionRef<absl::Status(absl::Span<const Step>)>;

  ReadAhead(pg::Connection& target, Sender& sender, const ReadAheadOptions& options)
      : target_(target),
        sender_(sender),
        max_readers_(options.max_readers),
        readers_(options.target) {}

  // Has `write` write `steps`, within a transaction: at once, or in parts while readers are at
  // work.
  absl::Status Write(absl::Span<const Step> steps, Writer write);

  bool is_on() const { return readers_.size() > 0; }
  // Closes the readers if they have had nothing to do for a while.
  void CloseIfIdle();

 private:
  absl::Status Decide(absl::Span<const Step> steps);
  absl::StatusOr<absl::Duration> SampleWaitPerRow(absl::Span<const Step> steps);
  // Writes from `cursor` on, until the next decision is due.
  absl::Status WriteInParts(StepCursor& cursor, Writer write);
  void GiveUpAfter(const absl::Status& outcome);

  pg::Connection& target_;
  Sender& sender_;
  size_t max_readers_;
  Readers readers_;

  absl::Time next_decision_ = absl::InfinitePast();
  absl::Time last_use_;
  Backoff after_failure_{absl::Seconds(1), absl::Minutes(5)};
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_READ_AHEAD_H_
