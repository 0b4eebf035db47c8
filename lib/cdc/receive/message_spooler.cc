#include "lib/cdc/receive/message_spooler.h"

#include <algorithm>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "lib/base/status.h"
#include "lib/catalog/tables.h"
#include "lib/cdc/assemble/spooled_changes.h"

namespace pgbarge::cdc {
namespace {

absl::Status ProtocolError(absl::string_view problem) {
  return absl::DataLossError(absl::StrCat("the source sent ", problem));
}

Table ToTable(const proto::Relation& relation) {
  Table table = {.oid = relation.oid,
                 .schema = relation.schema.empty() ? "pg_catalog" : std::string(relation.schema),
                 .name = std::string(relation.name),
                 .identity = relation.identity};
  for (const proto::Relation::Column& column : relation.columns) {
    table.columns.push_back({.name = std::string(column.name),
                             .type_oid = column.type_oid,
                             .type_modifier = column.type_modifier,
                             .is_key = column.is_key});
  }
  ColumnTypes::DescribeBuiltIn(table);
  return table;
}

}  // namespace

absl::Status MessageSpooler::Record(absl::string_view bytes, Lsn lsn) {
  if (ReachedEnd()) return absl::OkStatus();
  message_lsn_ = lsn;
  const absl::StatusOr<proto::Message> message =
      proto::Decode(bytes, {.in_stream_block = state_ == State::kInStreamBlock});
  if (!message.ok()) return message.status();
  return std::visit(
      [&]<typename T>(const T& fields) {
        if constexpr (requires { fields.relation_oid; }) {
          return OnChange(fields.xid, {&fields.relation_oid, 1}, bytes);
        } else if constexpr (std::is_same_v<T, proto::Truncate>) {
          return OnChange(fields.xid, fields.relation_oids, bytes);
        } else if constexpr (requires { fields.gid; }) {
          return Refusal("cannot read a slot that decodes prepared transactions",
                         "Use a slot that was created without two_phase.");
        } else if constexpr (std::is_same_v<T, proto::LogicalMessage>) {
          return OnMessage(fields, bytes);
        } else if constexpr (std::is_same_v<T, proto::Origin>) {
          return absl::OkStatus();
        } else {
          return On(fields);
        }
      },
      *message);
}

void MessageSpooler::Advance(Lsn position) {
  if (!ReachedEnd()) position_ = std::max(position_, std::min(position, end_.value_or(position)));
}

MessageBatch MessageSpooler::TakeBatch() {
  if (state_ == State::kInStreamBlock) EmitStreamChanges();
  MessageBatch batch = {
      .events = events_.TakeAppended(), .changes = changes_.TakeAppended(), .position = position_};
  if (ReachedEnd()) batch.end = absl::OkStatus();
  return batch;
}

void MessageSpooler::Restart() {
  state_ = State::kIdle;
  definitions_.clear();
  streams_.clear();
  Emit({.kind = Event::Kind::kRestart});
}

uint64_t MessageSpooler::open_stream_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [xid, stream] : streams_) bytes += stream.bytes;
  return bytes;
}

uint32_t MessageSpooler::LargestUnfinished() const {
  std::pair<uint64_t, uint32_t> largest = {changes_.size() - described_bytes_,
                                           state_ == State::kIdle ? 0 : xid_};
  for (const auto& [xid, stream] : streams_) largest = std::max(largest, {stream.bytes, xid});
  return largest.second;
}

absl::Status MessageSpooler::Move(State from, State to) {
  if (state_ != from) return ProtocolError("a transaction or stream boundary out of place");
  state_ = to;
  return absl::OkStatus();
}

absl::Status MessageSpooler::On(const proto::Begin& begin) {
  xid_ = begin.xid;
  Advance(begin.commit_lsn);  // So that a transaction beyond the end need not be read.
  return Move(State::kIdle, State::kInTransaction);
}

absl::Status MessageSpooler::On(const proto::Commit& commit) {
  RETURN_IF_ERROR(Move(State::kInTransaction, State::kIdle));
  EmitCommit(Event::Kind::kTransaction, xid_, commit);
  return absl::OkStatus();
}

absl::Status MessageSpooler::On(const proto::Relation& relation) {
  Definitions& scope = state_ == State::kInStreamBlock ? streams_[xid_].definitions : definitions_;
  Table table = ToTable(relation);
  if (types_ != nullptr) {
    RETURN_IF_ERROR(
        queries_->Call([&](pg::Connection& source) { return types_->Describe(source, table); }));
  }
  scope[relation.oid] = {.id = tables_.Intern(std::move(table)),
                         .sequence = ++relation_count_,
                         .is_of_capture = relation.schema == catalog::kCaptureSchema};
  return absl::OkStatus();
}

absl::Status MessageSpooler::On(const proto::Type& type) {
  if (types_ != nullptr) types_->RecordTypeMessage(type);
  return absl::OkStatus();
}

absl::Status MessageSpooler::OnMessage(const proto::LogicalMessage& message,
                                       absl::string_view bytes) {
  if (message.transactional) return OnChange(message.xid, {}, bytes);
  RETURN_IF_ERROR(Move(State::kIdle, State::kIdle));
  // A non-transactional message tells only where its WAL record ends. If the end LSN lies inside
  // that record, a restart from there would skip the message, so our LSN must not advance.
  overshot_ = end_ && message.lsn > *end_;
  if (overshot_) return absl::OkStatus();
  AppendChange({}, bytes, message_lsn_, changes_);
  EmitCommit(Event::Kind::kTransaction, 0,
             {.commit_lsn = Lsn(message.lsn.value() - 1),
              .end_lsn = message.lsn,
              .commit_time = absl::InfinitePast()});
  return absl::OkStatus();
}

absl::Status MessageSpooler::On(const proto::StreamStart& start) {
  if (streams_.try_emplace(start.xid).second != start.first_block) {
    return ProtocolError(absl::StrCat("the blocks of transaction ", start.xid, " out of order"));
  }
  xid_ = start.xid;
  return Move(State::kIdle, State::kInStreamBlock);
}

absl::Status MessageSpooler::On(const proto::StreamStop& /*stop*/) {
  RETURN_IF_ERROR(Move(State::kInStreamBlock, State::kIdle));
  EmitStreamChanges();
  return absl::OkStatus();
}

absl::Status MessageSpooler::On(const proto::StreamCommit& commit) {
  RETURN_IF_ERROR(Move(State::kIdle, State::kIdle));
  const auto stream = streams_.extract(commit.xid);
  if (stream.empty()) {
    return ProtocolError(absl::StrCat("a commit of unknown transaction ", commit.xid));
  }
  // After the commit, the server treats this transaction's Relation messages as sent to the whole
  // session. One of them may be outdated, though: the table could be altered after a rollback to a
  // savepoint had released its lock. So the later definition wins.
  for (const auto& [oid, definition] : stream.mapped().definitions) {
    if (definitions_[oid].sequence < definition.sequence) definitions_[oid] = definition;
  }
  EmitCommit(Event::Kind::kStreamCommit, commit.xid, commit.commit);
  return absl::OkStatus();
}

absl::Status MessageSpooler::On(const proto::StreamAbort& abort) {
  RETURN_IF_ERROR(Move(State::kIdle, State::kIdle));
  // The server also announces aborts of transactions that it never streamed.
  if (!streams_.contains(abort.xid)) return absl::OkStatus();
  if (abort.subxid == abort.xid) streams_.erase(abort.xid);
  Emit({.kind = Event::Kind::kStreamAbort, .xid = abort.xid, .subxid = abort.subxid});
  return absl::OkStatus();
}

absl::Status MessageSpooler::OnChange(uint32_t subxid, absl::Span<const uint32_t> oids,
                                      absl::string_view bytes) {
  if (state_ == State::kIdle) return ProtocolError("a change outside a transaction");
  const bool streamed = state_ == State::kInStreamBlock;
  const Definitions& scope = streamed ? streams_[xid_].definitions : definitions_;
  table_ids_.clear();
  bool is_of_capture = false;
  for (const uint32_t oid : oids) {
    const auto definition = scope.find(oid);
    if (definition == scope.end()) {
      return ProtocolError(absl::StrCat("a change to table ", oid, " before its definition"));
    }
    is_of_capture = definition->second.is_of_capture && oids.size() == 1;
    if (is_of_capture && !keeps_schema_records_) return absl::OkStatus();
    table_ids_.push_back(definition->second.id);
  }
  if (streamed && subxid != subxid_) {
    EmitStreamChanges();
    subxid_ = subxid;
  }
  if (!streamed) unstreamed_bytes_ += bytes.size();
  has_schema_records_ |= is_of_capture;
  AppendChange(table_ids_, bytes, message_lsn_, changes_);
  return absl::OkStatus();
}

void MessageSpooler::EmitCommit(Event::Kind kind, uint32_t xid, const proto::Commit& commit) {
  if (end_ && commit.end_lsn > *end_) {
    // The end LSN may lie inside this commit record, and a restart from there would skip it.
    Advance(commit.commit_lsn);
    overshot_ = true;
    return;
  }
  Emit({.kind = kind, .xid = xid, .commit = commit});
  Advance(commit.end_lsn);
}

void MessageSpooler::EmitStreamChanges() {
  if (changes_.size() == described_bytes_) return;
  streams_[xid_].bytes += changes_.size() - described_bytes_;
  Emit({.kind = Event::Kind::kStreamChanges, .xid = xid_, .subxid = subxid_});
}

void MessageSpooler::Emit(Event event) {
  static_assert(std::is_trivially_copyable_v<Event>);
  event.has_schema_records = std::exchange(has_schema_records_, false);
  event.change_bytes = changes_.size() - std::exchange(described_bytes_, changes_.size());
  events_.Append({reinterpret_cast<const char*>(&event), sizeof(event)});
}

}  // namespace pgbarge::cdc
