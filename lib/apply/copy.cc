#include "lib/apply/copy.h"

#include <cstdint>
#include <string>

#include "absl/strings/str_format.h"
#include "lib/apply/statement.h"
#include "lib/base/big_endian.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"

namespace pgbarge::apply {
namespace {

constexpr size_t kMessageSize = 64 * kKiB;

// The signature, no flags, and no header extension.
constexpr absl::string_view kBinaryHeader("PGCOPY\n\377\r\n\0\0\0\0\0\0\0\0\0", 19);
constexpr uint16_t kBinaryTrailer = 0xFFFF;
constexpr uint32_t kBinaryNull = 0xFFFFFFFF;

// Encodes rows and sends them a message at a time, so that a huge value is never copied whole.
class CopyEncoder {
 public:
  CopyEncoder(pg::Connection& target, const TablePlan& plan) : target_(target), plan_(plan) {
    buffer_.reserve(2 * kMessageSize);
    if (plan_.binary) buffer_.assign(kBinaryHeader.data(), kBinaryHeader.size());
  }

  absl::Status AddRow(const proto::Tuple& row) {
    if (plan_.binary) AppendBigEndian(static_cast<uint16_t>(plan_.columns.size()), buffer_);
    auto column = plan_.columns.begin();
    size_t position = 0;
    for (const proto::Value value : row) {
      if (column->position != position++) continue;
      const bool is_last = ++column == plan_.columns.end();
      plan_.binary ? AddBinary(value) : AddText(value, is_last ? '\n' : '\t');
      if (is_last) break;
    }
    if (buffer_.size() >= kMessageSize) Send();
    return status_;
  }

  absl::Status Finish() {
    if (plan_.binary) AppendBigEndian(kBinaryTrailer, buffer_);
    Send();
    return status_;
  }

 private:
  void AddBinary(proto::Value value) {
    AppendBigEndian(value.has_bytes() ? static_cast<uint32_t>(value.bytes.size()) : kBinaryNull,
                    buffer_);
    for (; value.bytes.size() > kMessageSize; value.bytes.remove_prefix(kMessageSize)) {
      buffer_.append(value.bytes.data(), kMessageSize);
      Send();
    }
    buffer_.append(value.bytes.data(), value.bytes.size());
  }

  void AddText(proto::Value value, char delimiter) {
    if (!value.has_bytes()) buffer_ += "\\N";
    for (const char byte : value.bytes) {
      switch (byte) {
        case '\\':
          buffer_ += "\\\\";
          break;
        case '\t':
          buffer_ += "\\t";
          break;
        case '\n':
          buffer_ += "\\n";
          break;
        case '\r':
          buffer_ += "\\r";
          break;
        default:
          buffer_ += byte;
      }
      if (buffer_.size() >= kMessageSize) Send();
    }
    buffer_ += delimiter;
  }

  void Send() {
    if (status_.ok()) status_ = target_.PutCopyData(buffer_);
    buffer_.clear();
  }

  pg::Connection& target_;
  const TablePlan& plan_;
  std::string buffer_;
  absl::Status status_;
};

bool TypesMatch(const pg::Result& description, const TablePlan& plan) {
  for (int i = 0; i < description.columns(); ++i) {
    if (PQftype(description.get(), i) != plan.columns[i].type.base_oid) return false;
  }
  return true;
}

}  // namespace

absl::Status CopyRows(pg::Connection& target, absl::Span<const Operation* const> inserts) {
  const TablePlan& plan = *inserts.front()->plan;
  // Binary COPY would misread values for a column that was altered since the plan was made. The
  // SELECT reports the columns' present types, and its lock keeps them so.
  ASSIGN_OR_RETURN(
      const pg::Result description,
      target.Execute(absl::StrFormat(
          "SELECT %1$s FROM ONLY %2$s LIMIT 0; COPY %2$s (%1$s) FROM STDIN (FORMAT %3$s)",
          ColumnList(plan.columns), plan.target.name.Quoted(), plan.binary ? "binary" : "text")));
  CopyEncoder encoder(target, plan);
  if (TypesMatch(description, plan)) {
    for (const Operation* insert : inserts) RETURN_IF_ERROR(encoder.AddRow(insert->new_row));
  }
  RETURN_IF_ERROR(encoder.Finish());
  ASSIGN_OR_RETURN(const pg::Result result, target.EndCopy());
  if (result.affected_rows() == inserts.size()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("table %s was altered on the target", plan.target.name.ToString()));
}

}  // namespace pgbarge::apply
