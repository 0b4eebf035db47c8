#include "bench/catchup/source_limits.h"

#include <atomic>

#include "absl/strings/str_format.h"
#include "lib/base/parallel.h"
#include "lib/base/status.h"
#include "lib/cdc/stream.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::bench {
namespace {

class Drain : public cdc::Sink {
 public:
  absl::Status Write(const cdc::Transaction& /*transaction*/) override { return absl::OkStatus(); }
  absl::StatusOr<Lsn> Flush(Lsn position) override { return position; }
};

absl::Status ReadSlot(const Replica& replica, const std::string& slot, const char* publication,
                      Lsn end, const std::stop_token& stop) {
  Drain drain;
  return cdc::Stream({.source = replica.source_address().ConnectionString(),
                      .slot = slot,
                      .publication = publication,
                      .end = end,
                      .catch_up = false},
                     drain, stop);
}

}  // namespace

absl::Status ReadFromSender(const Replica& replica, Lsn end, const std::stop_token& stop) {
  return ReadSlot(replica, replica.slot(), SourceDatabase::kPublication, end, stop);
}

absl::Status ReadFromTwoSenders(const Replica& replica, Lsn end, const std::stop_token& stop) {
  const std::array slots = {replica.slot(), replica.slot() + "_second"};
  ASSIGN_OR_RETURN(pg::Connection source, replica.source_address().Connect({}));
  RETURN_IF_ERROR(
      source.Query("SELECT pg_copy_logical_replication_slot($1, $2)", {slots[0], slots[1]})
          .status());
  std::atomic<size_t> next = 0;
  absl::Status status = RunInParallel(slots.size(), stop, [&](const std::stop_token& stop_both) {
    const size_t half = next++;
    return ReadSlot(replica, slots[half], SourceDatabase::kHalves[half], end, stop_both);
  });
  status.Update(source::WaitForSlot(source, slots[1], /*is_ours=*/true).status());
  status.Update(source.Query("SELECT pg_drop_replication_slot($1)", {slots[1]}).status());
  return status;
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
