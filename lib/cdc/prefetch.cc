#include "lib/cdc/prefetch.h"

#include <tuple>
#include <utility>

#include "absl/memory/memory.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/cdc/receive/sql_reader.h"
#include "lib/pg/error.h"

namespace pgbarge::cdc {

Intake::Intake(spool::Spool opened, std::shared_ptr<TableRegistry> registry,
               const StreamOptions& options, Lsn start, Lsn durable)
    : tables(std::move(registry)),
      spool(std::move(opened)),
      queue(start, durable),
      spooler(spool, *tables, start, options.end) {
  if (options.schema_records) spooler.KeepSchemaRecords();
}

absl::StatusOr<spool::Spool> OpenSpool(const StreamOptions& options) {
  return spool::Spool::Open(options.memory_limit, options.spill_directory,
                            options.spill_limit.value_or(spool::kNoLimit));
}

std::unique_ptr<Prefetch> Prefetch::Start(const StreamOptions& options,
                                          const source::SlotLsns& slot, absl::Duration round_trip) {
  const uint64_t backlog = source::BytesBetween(*options.start, *options.end);
  const uint64_t read_again = source::BytesBetween(slot.restart, *options.start);
  if (!options.catch_up || backlog < std::max(options.catch_up_lag, 2 * read_again)) return nullptr;
  // The checks of a distant source take as long as decoding hundreds of megabytes. One range for
  // all of that also gets a large transaction much sooner than a walsender would.
  constexpr absl::Duration kFar = absl::Milliseconds(20);
  const bool takes_all = round_trip > kFar && read_again + backlog <= SqlReader::kMaxRead;
  // Otherwise a short range first shows whether the backlog begins with a large transaction.
  const std::vector<Lsn> ends =
      takes_all
          ? std::vector{*options.end}
          : std::vector{*options.start + options.catch_up_lag / 2,
                        std::min(*options.end, *options.start + options.catch_up_lag * 3 / 2)};
  absl::StatusOr<spool::Spool> spool = OpenSpool(options);
  if (!spool.ok() || ends.back() > slot.restart + SqlReader::kMaxRead) return nullptr;
  return absl::WrapUnique(new Prefetch(options, *std::move(spool), ends));
}

Prefetch::Prefetch(const StreamOptions& options, spool::Spool spool, const std::vector<Lsn>& ends)
    : options_(options),
      intake_(std::move(spool), std::make_shared<TableRegistry>(), options, *options.start,
              *options.start),
      thread_([this, ends](const std::stop_token& stop) {
        context_.emplace(
            ReceiverContext{options_, stop, intake_.spool, intake_.spooler, intake_.queue});
        const absl::Status opened = pg::CatchOutOfMemory([&] {
          ASSIGN_OR_RETURN(SqlReader reader, SqlReader::OpenEarly(*context_, ends));
          reader_.emplace(std::move(reader));
          return absl::OkStatus();
        });
        LOG_IF(INFO, !opened.ok() && !stop.stop_requested())
            << "not using SQL decoding for now: " << FirstLine(opened);
      }) {}

bool Prefetch::Fits(const StreamOptions& options) const {
  const auto what_is_sent = [](const StreamOptions& of) {
    return std::tie(of.source, of.slot, of.publication, of.start, of.binary, of.encoding,
                    of.messages, of.lc_monetary, of.schema_records);
  };
  return what_is_sent(options) == what_is_sent(options_) &&
         (!options.end || options.end >= options_.end);
}

std::optional<SqlReader> Prefetch::Join(const std::stop_token& stop) {
  const std::stop_callback forward(stop,
                                   [source = thread_.get_stop_source()] { source.request_stop(); });
  thread_.join();
  return std::exchange(reader_, std::nullopt);
}

}  // namespace pgbarge::cdc
