#include "bench/catchup/source_limits.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/cdc/stream.h"

namespace pgbarge::bench {
namespace {

class Drain : public cdc::Sink {
 public:
  absl::Status Write(const cdc::Transaction& /*transaction*/) override { return absl::OkStatus(); }
  absl::StatusOr<Lsn> Flush(Lsn position) override { return position; }
};

}  // namespace

absl::Status ReadFromSender(const Replica& replica, Lsn end, const std::stop_token& stop) {
  Drain drain;
  return cdc::Stream({.source = replica.source_address().ConnectionString(),
                      .slot = replica.slot(),
                      .publication = SourceDatabase::kPublication,
                      .end = end,
                      .catch_up = false},
                     drain, stop);
}

absl::Status ReadThroughSql(const Replica& replica, Lsn end, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection source, replica.source_address().Connect(stop));
  RETURN_IF_ERROR(source.Run("SET logical_decoding_work_mem = '4MB'"));
  return source.CopyOut(
      absl::StrFormat(R"(
      COPY (SELECT data FROM pg_logical_slot_get_binary_changes(
                '%s', '%s', NULL, 'proto_version', '2', 'publication_names', '%s', 'binary', 'true',
                'streaming', 'on')) TO STDOUT (FORMAT binary))",
                      replica.slot(), end.ToString(), SourceDatabase::kPublication),
      [](absl::string_view /*row*/) { return absl::OkStatus(); });
}

}  // namespace pgbarge::bench
