// Builds SQL for 64-bit hashes that are equal on two servers for equal values.
#ifndef PGBARGE_LIB_VERIFY_HASH_H_
#define PGBARGE_LIB_VERIFY_HASH_H_

#include <string>
#include <vector>

namespace pgbarge::verify {

// An SQL expression for a value, in one of the types that can be hashed.
struct HashInput {
  enum class Form { kBigint, kFloat8, kText, kBytea };

  Form form = Form::kText;
  std::string sql;
};

struct HashMethod {
  // Whether to use the built-in hash functions of hash partitioning, which depend on the machine's
  // byte order. If not, SHA-256 is used.
  bool native = true;
  // How text is brought into one encoding.
  enum class Recoding { kNone, kToClient, kToUtf8 } recoding = Recoding::kNone;
};

// Returns a bigint expression, never NULL, that depends on every input and on its position. It is
// not linear in the inputs, so its sum over a table changes when two rows swap values.
std::string HashSql(const std::vector<HashInput>& inputs, const HashMethod& method);

// Returns a query that hashes some constants. If two servers give the same result, their built-in
// hash functions agree.
std::string HashSampleSql();

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_HASH_H_
