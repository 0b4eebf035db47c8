// A checksum of a set of rows.
#ifndef PGBARGE_LIB_VERIFY_CHECKSUM_H_
#define PGBARGE_LIB_VERIFY_CHECKSUM_H_

#include <cstdint>
#include <string>

#include "lib/pg/result.h"

namespace pgbarge::verify {

// The number of rows and the sum of their hashes. It does not depend on the order of the rows, and
// the checksums of the parts of a table add up to that of the whole.
struct Checksum {
  // Adds a query result whose first two columns are count(*) and sum(hash).
  void Add(const pg::Row& row) {
    rows += row.Int(0);
    const std::string number = row.Text(1);
    uint64_t magnitude = 0;
    for (const char digit : number) {
      if (digit != '-') magnitude = magnitude * 10 + (digit - '0');
    }
    sum += number.starts_with('-') ? 0 - magnitude : magnitude;
  }
  bool operator==(const Checksum&) const = default;

  uint64_t rows = 0;
  uint64_t sum = 0;  // Modulo 2^64.
};

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_CHECKSUM_H_
