#include "lib/sinks/json/json_sink.h"

#include "absl/strings/str_format.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::cdc {
namespace {

// After a stop request, a transaction is still written to its end if its lines are at most this
// long.
constexpr uint64_t kMaxBytesAfterStop = 16 * kMiB;

// A reader would take an empty identity to mean every row.
absl::Status CheckHasKey(const Change& change) {
  const bool needs_key =
      change.kind == Change::Kind::kUpdate || change.kind == Change::Kind::kDelete;
  if (!needs_key || !change.key().empty() || change.table->columns.empty()) return absl::OkStatus();
  return Refusal(absl::StrFormat("the source sent a change to table \"%s.%s\" without its key",
                                 change.table->schema, change.table->name),
                 "Give the table and its partitions the same primary key. Then run pgbarge drop, "
                 "and start again with --snapshot.");
}

}  // namespace

absl::Status JsonSink::Write(const Transaction& transaction) {
  std::string& out = output_.buffer();
  const uint64_t start = output_.size();
  if (transaction.is_snapshot) format_.Begin(transaction, out);
  RETURN_IF_ERROR(transaction.changes->ForEach([&](const Change& change) {
    // As in wal2json, a message outside any transaction has no B and C.
    if (transaction.xid != 0 && output_.size() == start) format_.Begin(transaction, out);
    RETURN_IF_ERROR(CheckHasKey(change));
    format_.Append(change, out);
    if (output_.size() - start > kMaxBytesAfterStop) {
      RETURN_IF_ERROR(CheckStop(stop_));
    }
    return output_.WriteIfFull();
  }));
  if (transaction.is_snapshot || (transaction.xid != 0 && output_.size() > start)) {
    format_.Commit(out);
  }
  return absl::OkStatus();
}

absl::StatusOr<Lsn> JsonSink::Flush(Lsn position) {
  if (marks_.empty() || marks_.back().bytes != output_.size()) marks_.push_back({output_.size()});
  marks_.back().position = position;
  ASSIGN_OR_RETURN(const uint64_t safe, output_.Flush());
  for (; !marks_.empty() && marks_.front().bytes <= safe; marks_.pop_front()) {
    durable_ = marks_.front().position;
  }
  return durable_;
}

}  // namespace pgbarge::cdc
