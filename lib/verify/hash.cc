#include "lib/verify/hash.h"

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "lib/base/collect.h"

namespace pgbarge::verify {
namespace {

std::string HashBytea(const std::string& sql, int64_t seed, const HashMethod& method) {
  // Before PostgreSQL 18, SQL can reach the hash function of bytea only through a container.
  if (method.native) return absl::StrFormat("hash_array_extended(ARRAY[%s], %d)", sql, seed);
  return absl::StrFormat(
      "('x' || encode(substr(sha256(int8send(%d) || %s), 1, 8), 'hex'))::bit(64)::int8", seed, sql);
}

std::string HashBigint(const std::string& sql, int64_t seed, const HashMethod& method) {
  if (!method.native) return HashBytea(absl::StrCat("int8send(", sql, ")"), seed, method);
  // hashint8extended() folds its value into 32 bits. A seed is taken whole, so the two swap places.
  return absl::StrFormat("hashint4extended(%d, %s)", seed, sql);
}

std::string HashFloat8(const std::string& sql, int64_t seed, const HashMethod& method) {
  // NaN has many bit patterns, which text does not preserve. The native hash knows that, but it
  // also takes -0 for 0.
  if (!method.native) {
    return HashBytea(
        absl::StrFormat("float8send(CASE WHEN %1$s = 'NaN' THEN 'NaN' ELSE %1$s END)", sql), seed,
        method);
  }
  return absl::StrFormat("CASE WHEN %1$s <> 0 THEN hashfloat8extended(%1$s, %2$d) ELSE %3$s END",
                         sql, seed, HashBytea(absl::StrCat("float8send(", sql, ")"), seed, method));
}

std::string HashText(const std::string& sql, int64_t seed, const HashMethod& method) {
  if (method.recoding == HashMethod::Recoding::kToUtf8) {
    return HashBytea(absl::StrCat("convert_to(", sql, ", 'UTF8')"), seed, method);
  }
  if (method.recoding == HashMethod::Recoding::kToClient || !method.native) {
    return HashBytea(absl::StrCat("textsend(", sql, ")"), seed, method);
  }
  return absl::StrFormat(R"(hashtextextended((%s) COLLATE "C", %d))", sql, seed);
}

std::string HashOne(const HashInput& input, int64_t seed, const HashMethod& method) {
  switch (input.form) {
    case HashInput::Form::kBigint:
      return HashBigint(input.sql, seed, method);
    case HashInput::Form::kFloat8:
      return HashFloat8(input.sql, seed, method);
    case HashInput::Form::kText:
      return HashText(input.sql, seed, method);
    case HashInput::Form::kBytea:
      break;
  }
  return HashBytea(input.sql, seed, method);
}

// A balanced tree, since the server recurses into an expression.
// NOLINTNEXTLINE(misc-no-recursion): 11 levels for the widest table.
std::string Xor(absl::Span<const std::string> terms) {
  if (terms.size() <= 1) return terms.empty() ? "0" : terms.front();
  const size_t half = terms.size() / 2;
  return absl::StrCat("(", Xor(terms.first(half)), " # ", Xor(terms.subspan(half)), ")");
}

}  // namespace

std::string HashSql(const std::vector<HashInput>& inputs, const HashMethod& method) {
  // Each value is hashed alone, as a whole row may exceed the server's limit of 1 GB for a value.
  // Each has its own seed, so equal values do not cancel out.
  int64_t seed = 0;
  const std::vector<std::string> terms = Collect(inputs, [&](const HashInput& input) {
    return absl::StrCat("coalesce(", HashOne(input, ++seed, method), ", 0)");
  });
  return HashBigint(Xor(terms), 0, method);
}

std::string HashSampleSql() {
  return "SELECT " + HashSql({{HashInput::Form::kBigint, "1234567890123456789"},
                              {HashInput::Form::kFloat8, "0.1::float8"},
                              {HashInput::Form::kText, "'longer than one round of the hash'::text"},
                              {HashInput::Form::kBytea, "'0123456789abcdefg'::bytea"}},
                             {});
}

}  // namespace pgbarge::verify
