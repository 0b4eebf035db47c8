#include "lib/cdc/receive/receiver_context.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/catalog/tables.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/source/slots.h"

namespace pgbarge::cdc {

pg::ConnectOptions SourceOptions(const StreamOptions& options, const std::stop_token& stop) {
  return {.connection_string = options.source,
          .client_encoding = options.encoding,
          .empty_search_path = true,
          .network_timeout = options.network_timeout,
          .stop = stop,
          .tag = source::ReaderTag(options.slot),
          .name = "the source"};
}

pg::ConnectOptions DecodingOptions(const StreamOptions& options, const std::stop_token& stop) {
  pg::ConnectOptions connect = SourceOptions(options, stop);
  connect.setup_sql += "SET lc_monetary = " + pg::QuoteLiteral(options.lc_monetary) + ";";
  if (options.messages) return connect;
  // With a logical_decoding_work_mem this small, stream blocks stay in the source's CPU cache, and
  // a large transaction starts to arrive sooner. A value that a DBA has set is kept.
  connect.setup_sql += R"(
      SELECT set_config(name, '4MB', false) FROM pg_settings
      WHERE name = 'logical_decoding_work_mem' AND source = 'default';)";
  return connect;
}

absl::StatusOr<pg::Connection> ConnectToSource(const pg::ConnectOptions& options) {
  return Annotate(pg::Connection::Open(options), "could not connect to the source");
}

std::vector<std::pair<std::string, std::string>> PluginOptions(const StreamOptions& options) {
  std::string publications = pg::QuoteIdentifier(options.publication);
  if (options.schema_records) absl::StrAppend(&publications, ",", catalog::kCaptureSchema);
  // Protocol 2 has streaming, and every supported server speaks it.
  return {{"proto_version", "'2'"},
          {"publication_names", pg::QuoteLiteral(publications)},
          {"binary", options.binary ? "'true'" : "'false'"},
          {"messages", options.messages ? "'true'" : "'false'"},
          // A streamed message does not name its subtransaction, which may be rolled back.
          {"streaming", options.messages ? "'off'" : "'on'"}};
}

absl::Status ReceiverContext::Enqueue(MessageBatch batch) const {
  queue.Put(std::exchange(batch, {}));
  absl::Status room = spool.SpillExcess();
  if (options.spilled_bytes != nullptr) *options.spilled_bytes = spool.spilled_bytes();
  return room;
}

absl::Status ReceiverContext::CheckPublicationFound(const pg::Connection& connection,
                                                    const absl::Status& read) const {
  if (pg::SqlState(read) != pg::sqlstate::kUndefinedObject &&
      !connection.HasWarned(pg::sqlstate::kObjectNotInPrerequisiteState, "pgoutput.c")) {
    return absl::OkStatus();
  }
  return Refusal(
      absl::StrFormat(
          "publication \"%s\" was dropped, or is younger than some of the slot's changes",
          options.publication),
      absl::StrCat("It must be older than the slot, and must stay. ", source::kStartOver));
}

}  // namespace pgbarge::cdc
