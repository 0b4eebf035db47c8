// A set of transaction IDs.
#ifndef PGBARGE_LIB_CDC_ASSEMBLE_XID_SET_H_
#define PGBARGE_LIB_CDC_ASSEMBLE_XID_SET_H_

#include <bit>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace pgbarge::cdc {

// A sparse bitmap. A transaction may have millions of subtransactions, and their IDs are close
// together.
class XidSet {
 public:
  bool empty() const { return words_.empty(); }
  void Insert(uint32_t xid) { words_[xid / 64] |= Bit(xid); }
  bool Contains(uint32_t xid) const {
    const auto word = words_.find(xid / 64);
    return word != words_.end() && (word->second & Bit(xid)) != 0;
  }

  // Removes and returns about `count` members, or all if there are fewer.
  std::vector<uint32_t> Extract(size_t count) {
    std::vector<uint32_t> xids;
    for (auto word = words_.begin(); word != words_.end() && xids.size() < count;) {
      for (uint64_t bits = word->second; bits != 0; bits &= bits - 1) {
        xids.push_back(word->first * 64 + std::countr_zero(bits));
      }
      words_.erase(word++);
    }
    return xids;
  }

 private:
  static uint64_t Bit(uint32_t xid) { return uint64_t{1} << (xid % 64); }

  absl::flat_hash_map<uint32_t, uint64_t> words_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_ASSEMBLE_XID_SET_H_
