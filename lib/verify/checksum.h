// A checksum of a set of rows.
#ifndef PGBARGE_LIB_VERIFY_CHECKSUM_H_
#define PGBARGE_LIB_VERIFY_CHECKSUM_H_

#include <cstdint>
#include <string>

#include "lib/pg/result.h"

namespace pgbarge::verify {

// It does not depend on the rows' order, and the checksums of parts add up to that of the whole.
struct Checksum {
  // Takes count(*) and sum(hash) from the first two columns.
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
