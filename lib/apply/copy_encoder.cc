#include "lib/apply/copy_encoder.h"

#include <cstdint>
#include <cstring>
#include <string>

#include "absl/strings/str_format.h"
#include "lib/apply/sql/fragments.h"
#include "lib/base/big_endian.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/copy_format.h"

namespace pgbarge::apply {

std::string StartCopySql(const TablePlan& plan) {
  return absl::StrFormat("COPY %s (%s) FROM STDIN (FORMAT %s)", plan.target.name.Quoted(),
                         ColumnList(plan.columns), plan.binary ? "binary" : "text");
}

CopyEncoder::CopyEncoder(pg::Connection& target, const TablePlan& plan)
    : target_(target), plan_(plan) {
  if (plan_.binary) Put(pg::kBinaryCopyHeader);
}

absl::Status CopyEncoder::Add(const Row& row) {
  if (row.earlier == nullptr) return AddValues(row.operation->new_row);
  row.NewValues(values_);
  return AddValues(values_);
}

absl::Status CopyEncoder::Add(const proto::Tuple& row) { return AddValues(row); }

absl::Status CopyEncoder::Finish() {
  if (plan_.binary) Put(pg::kBinaryCopyTrailer);
  Send();
  RETURN_IF_ERROR(status_);
  return target_.EndCopy().status();
}

template <typename Values>
absl::Status CopyEncoder::AddValues(const Values& values) {
  if (plan_.binary) PutNumber(static_cast<uint16_t>(plan_.columns.size()));
  auto value = values.begin();
  size_t position = 0;
  for (const ColumnPlan& column : plan_.columns) {
    for (; position < column.position && !column.constant_bytes; ++position) ++value;
    const proto::Value field =
        column.constant_bytes ? proto::Value{proto::Value::Kind::kBinary, *column.constant_bytes}
                              : *value;
    plan_.binary ? AddBinary(field, column.wider_integer_size)
                 : AddText(field, &column == &plan_.columns.back() ? '\n' : '\t');
  }
  return status_;
}

// An integer is widened to `least_size`.
inline void CopyEncoder::AddBinary(proto::Value value, size_t least_size) {
  if (value.bytes.empty()) return PutNumber(value.has_bytes() ? uint32_t{0} : pg::kNullLength);
  PutNumber(static_cast<uint32_t>(std::max(value.bytes.size(), least_size)));
  for (size_t size = value.bytes.size(); size < least_size; ++size) {
    PutNumber<uint8_t>((value.bytes.front() & 0x80) != 0 ? 0xFF : 0);
  }
  Put(value.bytes);
}

void CopyEncoder::AddText(proto::Value value, char delimiter) {
  if (!value.has_bytes()) Put("\\N");
  for (const char byte : value.bytes) {
    switch (byte) {
      case '\\':
        Put("\\\\");
        break;
      case '\t':
        Put("\\t");
        break;
      case '\n':
        Put("\\n");
        break;
      case '\r':
        Put("\\r");
        break;
      default:
        Put({&byte, 1});
    }
  }
  Put({&delimiter, 1});
}

template <typename T>
void CopyEncoder::PutNumber(T number) {
  const auto bytes = ToBigEndian(number);
  Put({bytes.data(), bytes.size()});
}

inline void CopyEncoder::Put(absl::string_view bytes) {
  if (bytes.size() > kMessageSize - used_) return PutAcrossMessages(bytes);
  std::memcpy(message_.data() + used_, bytes.data(), bytes.size());
  used_ += bytes.size();
}

void CopyEncoder::PutAcrossMessages(absl::string_view bytes) {
  while (!bytes.empty()) {
    const size_t count = bytes.copy(message_.data() + used_, kMessageSize - used_);
    bytes.remove_prefix(count);
    used_ += count;
    if (used_ == kMessageSize) Send();
  }
}

void CopyEncoder::Send() {
  status_.Update(CheckStop(target_.stop()));
  if (status_.ok() && used_ > 0) status_ = target_.PutCopyData({message_.data(), used_});
  used_ = 0;
}

}  // namespace pgbarge::apply
