// Inserts streamed rows with COPY FROM STDIN. The COPY uses the stream's format, text or binary, so
// values need no conversion.
#ifndef PGBARGE_LIB_APPLY_COPY_ENCODER_H_
#define PGBARGE_LIB_APPLY_COPY_ENCODER_H_

#include <array>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/apply/plan/step.h"
#include "lib/base/byte_size.h"
#include "lib/pg/connection.h"

namespace pgbarge::apply {

// Returns the COPY statement. In binary, it misreads the values of a column whose type has changed
// since `plan` was made, so the transaction must check the plan before it commits.
std::string StartCopySql(const TablePlan& plan);

// Encodes the data of one COPY, and sends it a message at a time, so that a huge value is never
// copied whole.
class CopyEncoder {
 public:
  CopyEncoder(pg::Connection& target, const TablePlan& plan);

  absl::Status Add(const Row& row);
  absl::Status Add(const proto::Tuple& row);
  // Sends the rows that do not fill a message yet. Any error is left for the next call.
  void Send();
  // Ends the COPY, as pg::Connection::EndCopy() does.
  absl::Status Finish();

 private:
  static constexpr size_t kMessageSize = 64 * kKiB;

  template <typename Values>
  absl::Status AddValues(const Values& values);
  void AddBinary(proto::Value value, size_t least_size);
  void AddText(proto::Value value, char delimiter);
  template <typename T>
  void PutNumber(T number);
  void Put(absl::string_view bytes);
  void PutAcrossMessages(absl::string_view bytes);

  pg::Connection& target_;
  const TablePlan& plan_;
  std::vector<proto::Value> values_;
  std::array<char, kMessageSize> message_;
  size_t used_ = 0;
  absl::Status status_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_COPY_ENCODER_H_
