// Detects a long run of inserts into one table.
#ifndef PGBARGE_LIB_APPLY_INSERT_RUN_H_
#define PGBARGE_LIB_APPLY_INSERT_RUN_H_

#include <cstddef>
#include <utility>

#include "lib/base/byte_size.h"
#include "lib/cdc/change.h"

namespace pgbarge::apply {

// Measures the current run of consecutive inserts into one table. A long run has nothing to merge,
// so its rows can go straight into a COPY that stays open, with no buffering and no round trips.
class InsertRun {
 public:
  explicit InsertRun(size_t long_bytes) : long_bytes_(long_bytes) {}

  // Counts `change`, and returns whether a COPY that is already open may take it too.
  bool Extend(const cdc::Change& change) {
    const bool continues = change.kind == cdc::Change::Kind::kInsert && change.table == table_;
    if (!continues) End();
    if (change.kind != cdc::Change::Kind::kInsert) return false;
    table_ = change.table;
    const size_t size = change.new_row.byte_size();
    bytes_ += size;
    if (size > kWideRow) wide_bytes_ += size;
    if (wide_bytes_ <= kMaxWideBytes) return continues;
    wide_bytes_ = size;
    return false;
  }

  void End() { *this = InsertRun(long_bytes_); }

  bool is_long() const { return bytes_ >= long_bytes_ || bytes_before_commit_ >= long_bytes_; }

  // Call it when the target commits. It keeps a slow trickle of inserts from adding up to a long
  // run, because an INSERT takes one round trip less than a COPY.
  void RecordCommit() { bytes_before_commit_ = std::exchange(bytes_, 0); }

 private:
  // The target holds 1,000 rows of a binary COPY in memory, however wide they are.
  static constexpr size_t kWideRow = 8 * kKiB;
  static constexpr size_t kMaxWideBytes = 32 * kMiB;

  size_t long_bytes_;
  const cdc::Table* table_ = nullptr;
  size_t bytes_ = 0;
  size_t bytes_before_commit_ = 0;
  size_t wide_bytes_ = 0;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_INSERT_RUN_H_
