#include "lib/cdc/large_row.h"

#include "absl/strings/str_format.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/cdc/receive/receiver_context.h"
#include "lib/pg/quote.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::cdc {
namespace {

// An Insert, Update or Delete message begins with its letter and its table's OID.
constexpr const char* kLargestRowSql = R"(
    SELECT length(data), ('x' || encode(substr(data, 2, 4), 'hex'))::bit(32)::int8::oid::regclass
    FROM pg_logical_slot_peek_binary_changes($1, NULL, 100000, 'proto_version', '1',
                                             'publication_names', $2, 'binary', $3)
    WHERE length(data) >= 16 << 20 AND chr(get_byte(data, 0)) IN ('I', 'U', 'D')
    ORDER BY 1 DESC LIMIT 1)";

absl::StatusOr<std::string> FindLargeRow(const StreamOptions& options,
                                         const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection source, ConnectToSource(SourceOptions(options, stop)));
  RETURN_IF_ERROR(source::WaitForSlot(source, options.slot, /*is_ours=*/false).status());
  ASSIGN_OR_RETURN(
      const pg::Result row,
      source.Query(kLargestRowSql, {options.slot, pg::QuoteIdentifier(options.publication),
                                    options.binary ? "true" : "false"}));
  if (row.empty()) return "";
  return absl::StrFormat("a row of %s in table %s", FormatByteSize(row.front().Int(0)),
                         row.front().Text(1));
}

}  // namespace

std::string DescribeLargeRow(const StreamOptions& options, const std::stop_token& stop) {
  return FindLargeRow(options, Timeout(absl::Minutes(1), stop).token()).value_or("");
}

}  // namespace pgbarge::cdc
