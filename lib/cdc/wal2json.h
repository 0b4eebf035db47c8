// Transactions as lines in wal2json's format 2. Values must have arrived as text.
#ifndef PGBARGE_LIB_CDC_WAL2JSON_H_
#define PGBARGE_LIB_CDC_WAL2JSON_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "lib/cdc/change.h"

namespace pgbarge::cdc {

// Each function appends whole lines to `out`. For the tables of one Consume() call.
class Wal2Json {
 public:
  static void Begin(const Transaction& transaction, std::string& out);
  static void Commit(const Transaction& transaction, std::string& out);
  void Append(const Change& change, std::string& out);

 private:
  // The parts of a table's lines that never change.
  struct Fragments {
    std::string names;
    std::vector<std::string> columns;  // Each up to its value.
  };

  const Fragments& FragmentsOf(const Table& table);
  void AppendRow(absl::string_view field, const Table& table, const Row& row, std::string& out);

  absl::flat_hash_map<const Table*, Fragments> fragments_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_WAL2JSON_H_
