// The Sink behind `pgbarge stream`.
#ifndef PGBARGE_LIB_SINKS_JSON_JSON_SINK_H_
#define PGBARGE_LIB_SINKS_JSON_JSON_SINK_H_

#include <cstdint>
#include <deque>
#include <stop_token>

#include "lib/cdc/sink.h"
#include "lib/sinks/json/line_output.h"
#include "lib/sinks/json/wal2json.h"

namespace pgbarge::cdc {

// Writes transactions to a file descriptor as wal2json lines. It reports an LSN as durable once
// LineOutput says that all lines up to it have arrived.
class JsonSink : public Sink {
 public:
  JsonSink(int descriptor, const std::stop_token& stop) : output_(descriptor, stop), stop_(stop) {}

  absl::Status Write(const Transaction& transaction) override;
  absl::StatusOr<Lsn> Flush(Lsn position) override;

 private:
  struct Mark {
    uint64_t bytes = 0;
    Lsn position;
  };

  Wal2Json format_;
  LineOutput output_;
  std::stop_token stop_;
  std::deque<Mark> marks_;  // The output size at each flushed LSN that is not durable yet.
  Lsn durable_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_SINKS_JSON_JSON_SINK_H_
