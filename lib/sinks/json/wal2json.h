// Formats transactions as lines in wal2json's format 2. Values must have arrived as text. Each
// function appends whole lines to `out`. An object caches by table, so it serves only one Consume()
// call.
#ifndef PGBARGE_LIB_SINKS_JSON_WAL2JSON_H_
#define PGBARGE_LIB_SINKS_JSON_WAL2JSON_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "lib/cdc/change.h"

namespace pgbarge::cdc {

// Each function appends whole lines to `out`. For the tables of one Consume() call.
class Wal2Json {
 public:
  void Begin(const Transaction& transaction, std::string& out);
  void Commit(std::string& out) const;  // Ends the transaction of the last Begin().
  void Append(const Change& change, std::string& out);

 private:
  // The parts of a table's lines that never change.
  struct Fragments {
    std::string names;
    std::vector<std::string> columns;  // Each column's JSON, up to where its value goes.
  };

  const Fragments& FragmentsOf(const Table& table);

  absl::flat_hash_map<const Table*, Fragments> fragments_;
  std::string boundary_;  // What follows the action in the B line, and so in the C line.
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_SINKS_JSON_WAL2JSON_H_
