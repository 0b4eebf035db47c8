// Checksums of whole tables, with which tests, benchmarks and the demo compare two databases.
#ifndef PGBARGE_LIB_SANDBOX_DIGEST_H_
#define PGBARGE_LIB_SANDBOX_DIGEST_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::sandbox {

enum class Hashing {
  kOfText,
  // Several times as quick, but only for types that have a hash function, and 1.0 equals 1.00.
  kOfValues,
};

// Returns each user table's row count and a checksum that ignores the order of rows. Two databases
// with the same table definitions have equal digests if they hold the same rows. It uses none of
// the code that replicates, so that it can judge that code.
absl::StatusOr<std::map<std::string, std::string>> DigestTables(pg::Connection& connection,
                                                                Hashing hashing = Hashing::kOfText);

}  // namespace pgbarge::sandbox

#endif  // PGBARGE_LIB_SANDBOX_DIGEST_H_
