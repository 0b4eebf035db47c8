#include "lib/apply/copy.h"

#include <cstdint>
#include <string>

#include "absl/strings/str_format.h"
#include "lib/apply/sql.h"
#include "lib/base/big_endian.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/pg/copy_format.h"

namespace pgbarge::apply {
namespace {

constexpr size_t kMessageSize = 64 * kKiB;

constexpr uint32_t kBinaryNull = 0xFFFFFFFF;

// Encodes rows and sends them a message at a time, so that a huge value is never copied whole.
class CopyEncoder {
 public:
  CopyEncoder(pg::Connection& target, const TablePlan& plan) : target_(target), plan_(plan) {
    buffer_.reserve(2 * kMessageSize);
    if (plan_.binary) absl::StrAppend(&buffer_, pg::kBinaryCopyHeader);
  }

  absl::Status AddRow(const Row& row) {
    row.NewValues(values_);
    if (plan_.binary) AppendBigEndian(static_cast<uint16_t>(plan_.columns.size()), buffer_);
    for (const ColumnPlan& column : plan_.columns) {
      const proto::Value value = values_[column.position];
      if (!plan_.binary) {
        AddText(value, &column == &plan_.columns.back() ? '\n' : '\t');
      } else if (value.bytes.size() < column.wider_integer_size && !value.bytes.empty()) {
        AddWiderInteger(value.bytes, column.wider_integer_size);
      } else {
        AddBinary(value);
      }
    }
    if (buffer_.size() >= kMessageSize) Send();
    return status_;
  }

  absl::Status Finish() {
    if (plan_.binary) absl::StrAppend(&buffer_, pg::kBinaryCopyTrailer);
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

  void AddWiderInteger(absl::string_view bytes, size_t size) {
    AppendBigEndian(static_cast<uint32_t>(size), buffer_);
    const bool is_negative = (bytes.front() & 0x80) != 0;
    buffer_.append(size - bytes.size(), is_negative ? '\xFF' : '\0');
    buffer_.append(bytes.data(), bytes.size());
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
  std::vector<proto::Value> values_;
  std::string buffer_;
  absl::Status status_;
};

}  // namespace

std::string StartCopySql(const TablePlan& plan) {
  return absl::StrFormat(
      "SELECT %1$s FROM ONLY %2$s LIMIT 0; COPY %2$s (%1$s) FROM STDIN (FORMAT %3$s)",
      ColumnList(plan.columns), plan.target.name.Quoted(), plan.binary ? "binary" : "text");
}

absl::Status CheckColumnTypes(const pg::Result& description, const TablePlan& plan) {
  for (int i = 0; i < description.columns(); ++i) {
    if (PQftype(description.get(), i) == plan.columns[i].type.base.oid) continue;
    return absl::FailedPreconditionError(
        absl::StrFormat("table %s was altered on the target", plan.target.name.ToString()));
  }
  return absl::OkStatus();
}

absl::Status SendCopyRows(pg::Connection& target, const TablePlan& plan,
                          absl::Span<const Row* const> rows) {
  CopyEncoder encoder(target, plan);
  for (const Row* row : rows) RETURN_IF_ERROR(encoder.AddRow(*row));
  return encoder.Finish();
}

}  // namespace pgbarge::apply
