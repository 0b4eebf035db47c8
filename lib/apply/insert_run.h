#ifndef PGBARGE_LIB_APPLY_INSERT_RUN_H_
#define PGBARGE_LIB_APPLY_INSERT_RUN_H_

#include <cstddef>
#include <utility>

#include "lib/base/byte_size.h"
#include "lib/cdc/change.h"

namespace pgbarge::apply {

// Notices a long run of inserts into one table. There is nothing to merge in it, so its rows can go
// straight into a COPY that stays open: with no buffer, and no round trip between them.
class InsertRun {
 public:
  explicit InsertRun(size_t long_bytes) : long_bytes_(long_bytes) {}

  // Returns whether a COPY that is open may take `change` too.
  bool Extend(const cdc::Change& change) {
    const bool continues = change.kind == cdc::Change::Kind::kInsert && change.table == table_;
    if (!continues) *this = InsertRun(long_bytes_);
    if (change.kind != cdc::Change::Kind::kInsert) return false;
    table_ = change.table;
    const size_t size = change.new_row.byte_size();
    bytes_ += size;
    if (size > kWideRow) wide_bytes_ += size;
    if (wide_bytes_ <= kMaxWideBytes) return continues;
    wide_bytes_ = size;
    return false;
  }

  bool is_long() const { return bytes_ >= long_bytes_ || bytes_before_commit_ >= long_bytes_; }

  // A trickle must not add up to a long run: a statement takes a round trip less than a COPY.
  void NoteCommit() { bytes_before_commit_ = std::exchange(bytes_, 0); }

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
