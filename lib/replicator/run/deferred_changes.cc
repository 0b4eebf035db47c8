#include "lib/replicator/run/deferred_changes.h"

#include <cstring>

#include "absl/algorithm/container.h"
#include "lib/base/status.h"
#include "proto_decode/pgoutput.h"

namespace pgbarge::replicator {
namespace {

// Precedes a change's two rows, each of which is wrapped in an Insert message.
struct ChangeHead {
  const cdc::Table* table = nullptr;
  size_t old_bytes = 0;
  cdc::Change::Kind kind = cdc::Change::Kind::kInsert;
  proto::OldRow old_kind = proto::OldRow::kAbsent;
};

struct CommitHead {
  Lsn lsn;
  uint64_t bytes = 0;
};

template <typename T>
absl::string_view BytesOf(const T& head) {
  return {reinterpret_cast<const char*>(&head), sizeof(head)};
}

template <typename T>
T TakeHead(absl::string_view& record) {
  T head;
  std::memcpy(&head, record.data(), sizeof(head));
  record.remove_prefix(sizeof(head));
  return head;
}

void AppendRow(const proto::Tuple& row, std::string& bytes) {
  bytes.append(
      {'I', 0, 0, 0, 0, 'N', static_cast<char>(row.size() >> 8), static_cast<char>(row.size())});
  bytes.resize(bytes.size() + row.byte_size());
  row.CopyTo(bytes.data() + bytes.size() - row.byte_size());
}

absl::StatusOr<proto::Tuple> ReadRow(absl::string_view bytes) {
  ASSIGN_OR_RETURN(const proto::Message message, proto::Decode(bytes, {}));
  return std::get<proto::Insert>(message).new_row;
}

class QueuedChanges : public cdc::Changes {
 public:
  explicit QueuedChanges(spool::Range records) : records_(std::move(records)) {}

  absl::Status ForEach(Visitor visit) const override {
    return records_.ForEach([&](absl::string_view record) {
      const auto head = TakeHead<ChangeHead>(record);
      cdc::Change change = {.kind = head.kind, .table = head.table, .old_kind = head.old_kind};
      ASSIGN_OR_RETURN(change.old_row, ReadRow(record.substr(0, head.old_bytes)));
      ASSIGN_OR_RETURN(change.new_row, ReadRow(record.substr(head.old_bytes)));
      return visit(change);
    });
  }

  uint64_t byte_size() const override { return records_.size(); }

 private:
  spool::Range records_;
};

}  // namespace

absl::StatusOr<std::set<uint32_t>> DeferredChanges::Add(const cdc::Transaction& transaction) {
  const uint64_t start = changes_.size();
  std::set<uint32_t> truncated;
  std::string rows;
  RETURN_IF_ERROR(transaction.changes->ForEach([&](const cdc::Change& change) {
    for (const cdc::Table* table : change.truncated) {
      if (oids_.contains(table->oid)) truncated.insert(table->oid);
    }
    if (change.table == nullptr || !oids_.contains(change.table->oid)) return absl::OkStatus();
    rows.clear();
    AppendRow(change.old_row, rows);
    const ChangeHead head = {&tables_.try_emplace(change.table, *change.table).first->second,
                             rows.size(), change.kind, change.old_kind};
    AppendRow(change.new_row, rows);
    changes_.Append(BytesOf(head), rows);
    return Annotate(spool_.SpillExcess(),
                    "could not keep the changes of a table that is being copied");
  }));
  if (!truncated.empty() || changes_.size() == start) return truncated;
  commits_.Append(BytesOf(CommitHead{transaction.commit_lsn, changes_.size() - start}));
  const MutexLock lock(mutex_);
  queued_changes_.Append(changes_.TakeAppended());
  queued_commits_.Append(commits_.TakeAppended());
  return truncated;
}

absl::StatusOr<uint64_t> DeferredChanges::Take(Visitor visit) {
  spool::Range changes;
  spool::Range commits;
  {
    const MutexLock lock(mutex_);
    changes = std::exchange(queued_changes_, {});
    commits = std::exchange(queued_commits_, {});
  }
  const uint64_t bytes = changes.size();
  RETURN_IF_ERROR(commits.ForEach([&](absl::string_view record) {
    const auto commit = TakeHead<CommitHead>(record);
    return visit(QueuedChanges(changes.TakeFront(commit.bytes)), commit.lsn);
  }));
  return bytes;
}

}  // namespace pgbarge::replicator
