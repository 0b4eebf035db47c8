// Splits SQL into tokens, so that text inside a literal, a quoted name or a comment is never taken
// for a keyword. libpg_query is not used, as linking it replaces libc's strnlen() for the process.
#ifndef PGBARGE_LIB_PG_TOKENS_H_
#define PGBARGE_LIB_PG_TOKENS_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace pgbarge::pg {

struct Token {
  enum class Kind { kWord, kQuotedName, kLiteral, kSymbol };

  // Whether the token is the keyword `word`, in any letter case, or the symbol `word`.
  bool Is(absl::string_view word) const;

  Kind kind = Kind::kSymbol;
  absl::string_view text;  // Points into the SQL, and includes any quotes.
  int depth = 0;           // How many parentheses are open around it.
};

// Returns the tokens of `sql`, without white space and comments. A number counts as a word, and any
// other character is a symbol. Assumes standard_conforming_strings, and a server-side encoding.
std::vector<Token> Tokenize(absl::string_view sql);

// Returns the name that a word or a quoted name stands for, in SQL that the server has printed.
std::string NameOf(const Token& token);

// Returns `sql` with possible credentials replaced, for a message. Those are all values in an
// OPTIONS list, and any other literal that mentions a password or is a URI with one.
std::string HideSecrets(absl::string_view sql);

// Returns the start of another session's query, for a message. If it may hold a password anywhere,
// that ends before its first literal.
std::string ShownQuery(absl::string_view query);

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_TOKENS_H_
