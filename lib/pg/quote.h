// Quotes identifiers and literals, for SQL in which a value cannot be a parameter.
#ifndef PGBARGE_LIB_PG_QUOTE_H_
#define PGBARGE_LIB_PG_QUOTE_H_

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace pgbarge::pg {

std::string QuoteIdentifier(absl::string_view name);

// As the server prints a name: in quotes only if it needs them.
std::string QuoteIfNeeded(absl::string_view name);

// Quotes a string literal for a replication command, or for SQL under standard_conforming_strings,
// which Connection turns on.
std::string QuoteLiteral(absl::string_view text);

// One element of an array literal.
std::string QuoteArrayElement(absl::string_view text);

// The text form of an array of strings or numbers, to bind as one parameter.
template <typename Container>
std::string ArrayLiteral(const Container& elements) {
  std::string literal = "{";
  for (const auto& element : elements) {
    absl::StrAppend(&literal, literal.size() > 1 ? "," : "",
                    QuoteArrayElement(absl::StrCat(element)));
  }
  return literal + "}";
}

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_QUOTE_H_
