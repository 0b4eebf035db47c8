// SQL for 64-bit hashes that come out the same on two servers.
#ifndef PGBARGE_LIB_VERIFY_HASH_H_
#define PGBARGE_LIB_VERIFY_HASH_H_

#include <string>
#include <vector>

namespace pgbarge::verify {

// An SQL expression that stands for a value, in one of the forms that can be hashed.
struct Image {
  enum class Form { kBigint, kFloat8, kText, kBytea };

  Form form = Form::kText;
  std::string sql;
};

struct HashMethod {
  // The functions behind hash partitioning, which depend on the machine's byte order. Or SHA-256.
  bool native = true;
  // How text is brought into one encoding.
  enum class Recoding { kNone, kToClient, kToUtf8 } recoding = Recoding::kNone;
};

// A bigint, never NULL, that depends on every image and on its position. It is not linear in them,
// so the sum over a table changes when two rows trade values.
std::string HashSql(const std::vector<Image>& images, const HashMethod& method);

// A query for one value, which is the same on two servers if their native hashes are.
std::string HashSampleSql();

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_HASH_H_
