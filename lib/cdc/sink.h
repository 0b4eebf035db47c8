// The interface through which a program receives a source's transactions.
#ifndef PGBARGE_LIB_CDC_SINK_H_
#define PGBARGE_LIB_CDC_SINK_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "lib/cdc/change.h"
#include "proto_decode/lsn.h"

namespace pgbarge::cdc {

// The database that a Consume() call reads.
struct SourceInfo {
  std::string system_id;
  std::string database;
  std::string slot;
  bool is_sql_ascii = false;    // Its text need not be UTF-8.
  bool is_first_start = false;  // The slot has yet to be created.
};

// Receives the transactions of one Consume() or Stream() call, on the thread that made that call.
//
// Delivery is at least once. It is exactly once for a sink that stores the LSN atomically with its
// data, and passes it as `start` in the options. A call may block for as long as it needs: the
// source is kept informed meanwhile. An error ends the stream, and no further call is made. What is
// not durable by then is delivered again next time.
class Sink {
 public:
  virtual ~Sink() = default;

  // Called once by Consume(), after its checks and before it changes anything on the source.
  virtual absl::Status OnSource(const SourceInfo& /*source*/) { return absl::OkStatus(); }

  // Called in commit order. The transaction is whole, and holds nothing that was rolled back.
  virtual absl::Status Write(const Transaction& transaction) = 0;

  // Called when the source goes quiet, about once a second in any case, and at the end LSN. Every
  // transaction that ends at or before `position` has been written, and no other.
  //
  // Returns the LSN up to which all would survive a crash of the sink: `position`, or an earlier
  // one. The source may then discard its WAL up to there, so a sink that stores its LSN must have
  // stored this one, which may lie beyond the last transaction.
  virtual absl::StatusOr<Lsn> Flush(Lsn position) = 0;

  // Called if Write() has returned an error of ForEach() for a snapshot or a table sync, as when
  // DDL has come in between. A sink that can undo that part, or be given it again, returns OK, and
  // Consume() then goes on. Otherwise the error ends the call.
  virtual absl::Status AbandonRows() { return absl::UnimplementedError("the sink cannot go on"); }

  // Early delivery, which a sink may opt in to: work on a large transaction while it still arrives.
  //
  // The transaction has committed on the source, and its parts hold no rolled-back change; only its
  // place in commit order is not known yet. Only one transaction is delivered early at a time.
  // Transactions that commit before it come through Write() between its parts, in the order of the
  // WAL. In that order every row exists before it is changed, but a key need not be unique: the
  // source logs a row before it waits for the transaction that frees the row's key.
  //
  // Flush() is called meanwhile too, and nothing of the early transaction may become durable until
  // it is finished. The parts end with FinishEarly(), in place of Write(), or with AbandonEarly().
  virtual bool AcceptsEarly() const { return false; }

  // Delivers the next changes of the early transaction. `part` is valid until the call returns.
  virtual absl::Status WriteEarly(uint32_t /*xid*/, const Changes& /*part*/) {
    return absl::OkStatus();
  }

  // Delivers the commit of the early transaction. `transaction` holds all its changes, and `rest`
  // those that were in no part.
  virtual absl::Status FinishEarly(const Transaction& transaction, const Changes& /*rest*/) {
    return Write(transaction);
  }

  // Cancels the early transaction. It will come again from its start, or not within this stream:
  // undo its parts, and keep all else.
  virtual absl::Status AbandonEarly() { return absl::OkStatus(); }
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_SINK_H_
