#include "lib/replicator/preflight/slot_reading.h"

#include <set>

#include "absl/strings/str_format.h"
#include "lib/apply/applier.h"
#include "lib/base/status.h"
#include "lib/replicator/preflight/start_checks.h"

namespace pgbarge::replicator {
namespace {

// A sink that only records the last commit that has changes. It reports nothing as durable, so the
// slot stays where it is.
class LastCommitFinder : public cdc::Sink {
 public:
  absl::Status Write(const cdc::Transaction& transaction) override {
    ASSIGN_OR_RETURN(const bool has_changes, apply::HasChanges(transaction));
    if (has_changes) last = {.lsn = transaction.commit_lsn, .time = transaction.commit_time};
    return has_changes && stops_at_first ? absl::AbortedError("") : absl::OkStatus();
  }
  absl::StatusOr<Lsn> Flush(Lsn /*position*/) override { return Lsn(); }

  bool stops_at_first = false;
  state::Commit last;
};

}  // namespace

absl::StatusOr<cdc::StreamOptions> StreamOptions(const Options& options, Servers& servers,
                                                 const state::Replication& replication, Lsn start) {
  ASSIGN_OR_RETURN(std::string publication, InEncodingOfValues(servers, replication.publication));
  return cdc::StreamOptions{
      .source = options.source,
      .slot = options.slot,
      .publication = std::move(publication),
      .start = start,
      .encoding = EncodingOfValues(servers),
      .memory_limit = options.memory_limit - apply::ApplierMemory(options.memory_limit),
      .spill_directory = options.spill_directory,
      .catch_up = options.catch_up,
      .catch_up_lag = options.catch_up_lag,
      .spill_limit = options.spill_limit,
      .network_timeout = options.network_timeout,
      .lc_monetary = servers.lc_monetary,
      .schema_records = replication.is_captured() && start >= replication.capture_lsn};
}

absl::StatusOr<bool> HasChangesWaiting(const Options& options, Servers& servers,
                                       const state::Replication& replication, Lsn position) {
  ASSIGN_OR_RETURN(cdc::StreamOptions stream,
                   StreamOptions(options, servers, replication, position));
  ASSIGN_OR_RETURN(stream.end, source::CurrentWalLsn(*servers.source));
  stream.binary = false;
  stream.catch_up = false;
  LastCommitFinder finder;
  finder.stops_at_first = true;
  absl::Status status = cdc::Stream(stream, finder, servers.source->stop());
  if (status.ok() || absl::IsAborted(status)) return !status.ok();
  return status;
}

absl::Status CheckSameHistory(cdc::StreamOptions stream, Lsn slot_position,
                              const state::Progress& progress, const std::stop_token& stop) {
  if (!progress.last_commit || slot_position >= progress.position) return absl::OkStatus();
  stream.end = progress.position;
  stream.catch_up = false;
  LastCommitFinder finder;
  RETURN_IF_ERROR(cdc::Stream(stream, finder, stop));
  const state::Commit expected =
      progress.last_commit->lsn >= slot_position ? *progress.last_commit : state::Commit();
  if (finder.last == expected) return absl::OkStatus();
  return source::Diverged(
      TargetWording(stream.slot),
      absl::StrFormat("its transactions from %s to %s are not those that the target applied",
                      slot_position.ToString(), progress.position.ToString()));
}

std::unique_ptr<cdc::Prefetch> StartPrefetch(const Options& options, Servers& servers,
                                             const source::SlotLsns& slot, Lsn end, bool binary) {
  if (!options.catch_up || source::BytesBetween(slot.confirmed, end) < options.catch_up_lag)
    return nullptr;
  const auto replication =
      state::FindReplication(*servers.target, options.slot).value_or(std::nullopt);
  if (!replication || !replication->is_copied || replication->finished) return nullptr;
  const auto progress = state::FindProgress(*servers.target, options.slot).value_or(std::nullopt);
  if (!progress) return nullptr;
  auto stream = StreamOptions(options, servers, *replication, progress->position);
  if (!stream.ok()) return nullptr;
  stream->end = end;
  stream->binary = binary;
  return cdc::Prefetch::Start(*stream, slot, servers.source->round_trip());
}

}  // namespace pgbarge::replicator
