#include "lib/replicator/preflight/options.h"

#include <algorithm>
#include <thread>

#include "absl/strings/str_format.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/cdc/options.h"
#include "lib/pg/connection_string.h"

namespace pgbarge::replicator {
namespace {

absl::Status CheckCount(absl::string_view flag, int connections, int least) {
  constexpr int kMost = 64;
  if (connections >= least && connections <= kMost) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s: %d is out of range; give %d to %d", flag, connections, least, kMost));
}

}  // namespace

mapping::Flags MappingFlags(const Options& options) {
  return {options.renamed_schemas,  options.renamed_tables,      options.row_filters,
          options.excluded_columns, options.excluded_table_data, options.shared_by};
}

int Jobs(const Options& options) {
  return options.jobs > 0 ? options.jobs
                          : std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, 8);
}

absl::Status CheckOptions(const Options& options) {
  RETURN_IF_ERROR(cdc::CheckOptions({.source = options.source,
                                     .slot = options.slot,
                                     .publication = options.publication,
                                     .tables = options.tables,
                                     .excluded_tables = options.excluded_tables,
                                     .memory_limit = options.memory_limit,
                                     .catch_up_lag = options.catch_up_lag,
                                     .network_timeout = options.network_timeout}));
  RETURN_IF_ERROR(Annotate(pg::CheckConnectionString(options.target), "--target"));
  RETURN_IF_ERROR(Annotate(pg::CheckConnectionString(options.primary), "--primary"));
  RETURN_IF_ERROR(mapping::TableMapping::Make(MappingFlags(options)).status());
  if (options.jobs != 0) {
    RETURN_IF_ERROR(CheckCount("--jobs", options.jobs, 1));
  }
  RETURN_IF_ERROR(CheckCount("--writers", options.writers, 1));
  RETURN_IF_ERROR(CheckCount("--readers", options.readers, 0));
  if (options.writers > 1 && options.row_by_row) {
    return absl::InvalidArgumentError(
        "--row-by-row keeps the source's order, which several writers cannot; leave out one of "
        "--row-by-row and --writers");
  }
  if (options.split_size < 64 * kKiB) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--split-size: %s is too little; give at least 64kB, with its unit",
                        FormatByteSize(options.split_size)));
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
