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

  // Whether it is that keyword, in any letter case, or that symbol.
  bool Is(absl::string_view word) const;

  Kind kind = Kind::kSymbol;
  absl::string_view text;  // Points into the SQL, and includes any quotes.
  int depth = 0;           // How many parentheses are open around it.
};

// Leaves out white space and comments. A number is a word, and each other character a symbol.
// Assumes standard_conforming_strings, and an encoding that a server can have.
std::vector<Token> Tokenize(absl::string_view sql);

// For a message: `sql` with a placeholder for each value in an OPTIONS list, which may be a
// credential under any name, and for each other literal that mentions a password or holds a URI's.
std::string HideSecrets(absl::string_view sql);

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_TOKENS_H_
