#include "lib/cdc/options.h"

#include "absl/strings/str_format.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/catalog/patterns.h"
#include "lib/pg/connection_string.h"

namespace pgbarge::cdc {

absl::Status CheckOptions(const ConsumeOptions& options) {
  constexpr size_t kMaxName = 63;
  RETURN_IF_ERROR(Annotate(pg::CheckConnectionString(options.source), "--source"));
  if (options.slot.empty() || options.slot.size() > kMaxName ||
      options.slot.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") !=
          std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--slot: \"%s\" is not a slot name; use 1 to 63 lower-case letters, digits "
                        "and underscores",
                        options.slot));
  }
  if (options.publication.size() > kMaxName) {
    return absl::InvalidArgumentError("--publication: use a name of at most 63 bytes");
  }
  if (options.memory_limit < kMiB) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--memory-limit: %s is too little; give at least 1MB, with its unit",
                        FormatByteSize(options.memory_limit)));
  }
  if (options.catch_up_lag < 64 * kKiB || options.catch_up_lag > kTiB) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--catch-up-lag: %s is out of range; give 64kB to 1TB, with its unit",
                        FormatByteSize(options.catch_up_lag)));
  }
  if (options.network_timeout < absl::Seconds(2) || options.network_timeout > absl::Hours(1)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--network-timeout: %s is out of range; give 2s to 1h",
                        absl::FormatDuration(options.network_timeout)));
  }
  ASSIGN_OR_RETURN(const auto patterns,
                   Annotate(catalog::ParsePatterns(options.tables), "--tables"));
  if (patterns.empty() && !options.tables.empty()) {
    return absl::InvalidArgumentError("--tables names no table; leave it out to select all");
  }
  return Annotate(catalog::ParsePatterns(options.excluded_tables).status(), "--exclude-tables");
}

}  // namespace pgbarge::cdc
