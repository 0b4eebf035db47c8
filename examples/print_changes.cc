// Prints each change until Ctrl-C: bazel run //examples:print_changes -- postgresql://db/shop
#include <iostream>

#include "lib/cdc/consumer.h"
#include "lib/signals/signals.h"

namespace cdc = pgbarge::cdc;

class Printer : public cdc::Sink {
  absl::Status Write(const cdc::Transaction& transaction) override {
    return transaction.changes->ForEach([](const cdc::Change& change) {
      for (const cdc::Table* table : change.truncated) std::cout << "empty " << table->name << "\n";
      if (change.table == nullptr) return absl::OkStatus();
      const bool is_gone = change.kind == cdc::Change::Kind::kDelete;
      std::cout << (is_gone ? "delete " : "write ") << change.table->name;
      for (const cdc::Value value : is_gone ? change.key() : change.row()) {
        if (value.is_unchanged()) continue;
        std::cout << " " << value.column()->name << "="
                  << (value.is_null() ? "NULL" : value.bytes());
      }
      std::cout << "\n";
      return absl::OkStatus();
    });
  }
  absl::StatusOr<pgbarge::Lsn> Flush(pgbarge::Lsn position) override {
    if (std::cout.flush()) return position;  // The source may now forget all up to here.
    return absl::UnknownError("could not print");
  }
};

int main(int argc, char** argv) {
  Printer printer;
  const absl::Status status = cdc::Consume({.source = argc > 1 ? argv[1] : "", .slot = "printer"},
                                           printer, pgbarge::StopOnSignal());
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
