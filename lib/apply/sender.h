// Keeps the target busy, by sending a transaction's statements and rows without waiting for it.
#ifndef PGBARGE_LIB_APPLY_SENDER_H_
#define PGBARGE_LIB_APPLY_SENDER_H_

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lib/apply/copy_encoder.h"
#include "lib/pg/pipeline.h"

namespace pgbarge::apply {

// Sends pipelines and COPY data on one connection, in order. An error from any call may be that of
// something sent before. After an error, call Wait() and roll back.
//
// A pipeline ends only at a COMMIT, or where it is waited for. So after any error, even one in
// BEGIN, the server skips all that is left of the transaction.
class Sender {
 public:
  explicit Sender(pg::Connection& target) : target_(target) {}

  // Sends `sql` ahead of whatever comes next, at no round trip of its own.
  void SendFirst(std::string sql) { preamble_.push_back(std::move(sql)); }
  std::vector<std::string> TakeUnsent() { return std::exchange(preamble_, {}); }

  // Sends the statements that `queue` adds, the last few perhaps only with a later call. Of their
  // results, only an error counts.
  absl::Status Send(absl::FunctionRef<absl::Status(pg::Pipeline&)> queue);
  absl::Status Send(const std::vector<pg::Request>& requests);
  // Sends `requests` and a COMMIT, which waits for the disk if `is_durable`. Calls `on_committed`
  // from a later call, once they have succeeded. If a COPY is under way, they are sent only at the
  // next call, so that the caller can prepare more meanwhile.
  absl::Status SendCommit(std::vector<pg::Request> requests, bool is_durable,
                          std::function<void()> on_committed);

  // Inserts the rows of each of `steps` with a COPY, which takes a round trip. `failed` is set to
  // the step whose rows the target has rejected. Unless `waits`, it does not wait for the last one.
  absl::Status Copy(absl::Span<const Step> steps, bool waits, const Step*& failed);

  // Starts a COPY for a run of inserts. It takes rows through run() until any other call.
  absl::Status StartRun(const TablePlan& plan);
  CopyEncoder* run() { return is_run_ ? copy_.get() : nullptr; }
  void EndRun();

  // Waits until the target has done all that was sent, so that the connection is free.
  absl::Status Wait();

 private:
  struct Sent {
    pg::Pipeline pipeline;
    int parts = 0;
    std::function<void()> on_committed;  // Set once it has ended with a COMMIT.
  };
  struct Commit {
    std::vector<std::string> preamble;
    std::vector<pg::Request> requests;
    bool is_durable = true;
    std::function<void()> on_committed;
  };

  // Returns the pipeline that has not ended, with `preamble` queued.
  absl::StatusOr<pg::Pipeline*> Continue(const std::vector<std::string>& preamble);
  absl::Status Send(Commit commit);
  absl::Status StartCopies(absl::Span<const TablePlan* const> plans);
  absl::Status EndCopy();
  absl::Status FinishPipelines(size_t left);

  pg::Connection& target_;
  std::vector<std::string> preamble_;
  // At most one of these two is in use.
  std::deque<Sent> pipelines_;
  std::unique_ptr<CopyEncoder> copy_;
  bool is_run_ = false;
  std::optional<Commit> commit_after_copy_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SENDER_H_
