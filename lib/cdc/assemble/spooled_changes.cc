#include "lib/cdc/assemble/spooled_changes.h"

#include <cstring>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"

namespace pgbarge::cdc {
namespace {

constexpr uint32_t kHasLsn = uint32_t{1} << 31;  // Set in the count of tables.

uint32_t TakeWord(absl::string_view& record) {
  uint32_t word = 0;
  std::memcpy(&word, record.data(), sizeof(word));
  record.remove_prefix(sizeof(word));
  return word;
}

// Fills in `change`, and returns the subtransaction that made it.
uint32_t Convert(const proto::Message& message, absl::Span<const Table* const> tables,
                 Change& change) {
  if (const auto* insert = std::get_if<proto::Insert>(&message)) {
    change = {.kind = Change::Kind::kInsert, .table = tables[0], .new_row = insert->new_row};
    return insert->xid;
  }
  if (const auto* update = std::get_if<proto::Update>(&message)) {
    change = {.kind = Change::Kind::kUpdate,
              .table = tables[0],
              .old_kind = update->old_kind,
              .old_row = update->old_row,
              .new_row = update->new_row};
    return update->xid;
  }
  if (const auto* deletion = std::get_if<proto::Delete>(&message)) {
    change = {.kind = Change::Kind::kDelete,
              .table = tables[0],
              .old_kind = deletion->old_kind,
              .old_row = deletion->old_row};
    return deletion->xid;
  }
  if (const auto* logical = std::get_if<proto::LogicalMessage>(&message)) {
    change = {.kind = Change::Kind::kMessage,
              .message = {logical->prefix, logical->content, logical->transactional}};
    return logical->xid;
  }
  const auto& truncate = std::get<proto::Truncate>(message);
  change = {.kind = Change::Kind::kTruncate,
            .truncated = tables,
            .restart_identity = truncate.restart_identity};
  return truncate.xid;
}

absl::Status CheckWidth(const Change& change) {
  if (change.table == nullptr) return absl::OkStatus();
  const size_t width = change.table->columns.size();
  if ((change.old_kind == proto::OldRow::kAbsent || change.old_row.size() == width) &&
      (change.kind == Change::Kind::kDelete || change.new_row.size() == width)) {
    return absl::OkStatus();
  }
  return absl::DataLossError(
      absl::StrFormat("the source sent a row that does not fit the %d columns of table \"%s.%s\"",
                      width, change.table->schema, change.table->name));
}

}  // namespace

void AppendChange(absl::Span<const TableId> tables, absl::string_view message, Lsn lsn,
                  spool::Log& log) {
  absl::InlinedVector<uint32_t, 4> header = {static_cast<uint32_t>(tables.size())};
  if (lsn != Lsn()) {
    header[0] |= kHasLsn;
    header.push_back(static_cast<uint32_t>(lsn.value() >> 32));
    header.push_back(static_cast<uint32_t>(lsn.value()));
  }
  for (const TableId id : tables) header.push_back(id);
  log.Append({reinterpret_cast<const char*>(header.data()), header.size() * sizeof(uint32_t)},
             message);
}

absl::Status SpooledChanges::ForEach(Visitor visit) const {
  const proto::DecodeContext context = {.in_stream_block = rolled_back_ != nullptr};
  absl::InlinedVector<const Table*, 1> tables;
  TableId last_id = 0;
  const Table* last_table = nullptr;
  return records_.ForEach([&](absl::string_view record) {
    const uint32_t count = TakeWord(record);
    Lsn lsn;
    if ((count & kHasLsn) != 0) {
      const uint64_t high = TakeWord(record);
      lsn = Lsn(high << 32 | TakeWord(record));
    }
    tables.resize(count & ~kHasLsn);
    for (const Table*& table : tables) {
      const TableId id = TakeWord(record);
      if (last_table == nullptr || id != last_id) last_table = &tables_->Get(id);
      last_id = id;
      table = last_table;
    }
    const absl::StatusOr<proto::Message> message = proto::Decode(record, context);
    if (!message.ok()) return message.status();
    Change change;
    const uint32_t subxid = Convert(*message, tables, change);
    if (rolled_back_ != nullptr && rolled_back_->Contains(subxid)) return absl::OkStatus();
    RETURN_IF_ERROR(CheckWidth(change));
    change.lsn = lsn;
    return visit(change);
  });
}

}  // namespace pgbarge::cdc
