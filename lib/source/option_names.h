// Messages are written with the flags of pgbarge. For a caller of the libraries, these functions
// put the names of the options in their place.
#ifndef PGBARGE_LIB_SOURCE_OPTION_NAMES_H_
#define PGBARGE_LIB_SOURCE_OPTION_NAMES_H_

#include <string>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/source/finding.h"

namespace pgbarge::source {

// Turns "--spill-dir" into "options.spill_directory". The flags of a command that the text says to
// run stay, and so does whatever is in double quotes.
std::string NameOptions(absl::string_view text);
absl::Status NameOptions(const absl::Status& status);
void NameOptions(std::vector<Finding>& findings);

// Returns the result of `call`. Unless `options.names_flags`, its error or its findings name
// options.
template <typename Options, typename Call>
auto InTermsOf(const Options& options, Call call) -> decltype(call()) {
  auto result = call();
  if (options.names_flags) return result;
  if constexpr (std::is_same_v<decltype(result), absl::Status>) {
    return NameOptions(result);
  } else {
    if (!result.ok()) return NameOptions(result.status());
    if constexpr (requires { result->findings; }) NameOptions(result->findings);
    if constexpr (requires { result->front().fix; }) NameOptions(*result);
    return result;
  }
}

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_OPTION_NAMES_H_
