// Sends a database's rows and changes to a destination, as `pgbarge stream --snapshot --to` does.
#include <csignal>
#include <iostream>

#include "lib/signals/signals.h"
#include "lib/sinks/sinks.h"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: stream_to SOURCE DESTINATION\n";
    return 2;
  }
  std::signal(SIGPIPE, SIG_IGN);
  const absl::Status status = pgbarge::sinks::StreamTo(
      {.source = argv[1], .slot = "stream_to", .snapshot = pgbarge::cdc::Snapshot::kIfNoSlot},
      {.to = argv[2]}, pgbarge::StopOnSignal());
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
