// Assembles spooled pgoutput messages into whole transactions for a Sink, on the caller's thread.
#ifndef PGBARGE_LIB_CDC_ASSEMBLE_TRANSACTION_ASSEMBLER_H_
#define PGBARGE_LIB_CDC_ASSEMBLE_TRANSACTION_ASSEMBLER_H_

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/cdc/assemble/receive_queue.h"
#include "lib/cdc/assemble/table_registry.h"
#include "lib/cdc/assemble/xid_set.h"
#include "lib/cdc/assemble/xid_status.h"
#include "lib/cdc/sink.h"

namespace pgbarge::cdc {

// Fails if a sink reports an LSN as durable that is beyond the one it was `given`. Confirming that
// LSN would make the source discard changes that nobody has seen.
absl::Status CheckDurable(Lsn durable, Lsn given);

// Reads a ReceiveQueue, and makes the calls on the sink that sink.h describes.
class TransactionAssembler {
 public:
  using XidStatusQuery =
      std::function<absl::StatusOr<std::vector<XidStatus>>(const std::vector<uint32_t>&)>;

  TransactionAssembler(ReceiveQueue& queue, std::shared_ptr<const TableRegistry> tables, Sink& sink,
                       XidStatusQuery query_statuses,
                       absl::Duration idle_flush_interval = absl::Seconds(1),
                       bool checks_spill_files = false);

  // Runs until the sink fails or a stop is requested. If the receiver ends first, flushes all that
  // it has enqueued and returns the receiver's status.
  absl::Status Run(const std::stop_token& stop);

 private:
  // A streamed transaction whose end has not arrived.
  struct OpenTransaction {
    spool::Range offered;  // Changes that the sink has been given through WriteEarly().
    spool::Range fresh;
    XidSet unchecked;  // Subtransactions whose status the source has not been asked for.
    std::shared_ptr<XidSet> rolled_back = std::make_shared<XidSet>();
    bool has_schema_records = false;
  };

  absl::Status Handle(const Event& event);
  absl::Status CheckReadable(const spool::Range& changes) const;
  absl::Status CommitStreamed(const Event& event);
  absl::Status CheckSubtransactions(OpenTransaction& transaction);

  absl::Status ChooseEarly();
  absl::Status OfferEarly();
  absl::Status AbandonEarly();

  void RecordWritten(Lsn end_lsn);
  absl::Status FlushIfDue(bool quiet);
  absl::Status Flush();

  ReceiveQueue& queue_;
  std::shared_ptr<const TableRegistry> tables_;
  Sink& sink_;
  XidStatusQuery query_statuses_;
  absl::Duration idle_flush_interval_;
  bool checks_spill_files_;

  spool::Range unclaimed_;  // Changes whose event has not been handled.
  absl::flat_hash_map<uint32_t, OpenTransaction> open_;

  std::optional<uint32_t> early_xid_;
  // A streamed transaction has grown since the source was last asked which of them have committed.
  bool open_grew_ = false;
  absl::Time next_early_check_ = absl::InfinitePast();

  Lsn position_;
  bool has_unflushed_ = false;
  absl::Time last_flush_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_ASSEMBLE_TRANSACTION_ASSEMBLER_H_
