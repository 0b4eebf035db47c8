// Copies the values of sequences at a cutover, as logical replication does not send them.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_SEQUENCES_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_SEQUENCES_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"
#include "lib/replicator/preflight/finding_kinds.h"

namespace pgbarge::replicator {

// The sequences that both ends have. They pair up by the column that owns them, or else by name.
class Sequences {
 public:
  struct Value {
    bool operator==(const Value&) const = default;

    int64_t last = 0;
    bool is_called = false;  // If false, `last` is the next value.
  };

  // Pairs the sequences of both ends. Warns of those that cannot be copied, unless one of the
  // `ignored` source tables owns them.
  static absl::StatusOr<Sequences> Pair(pg::Connection& source, pg::Connection& target,
                                        const mapping::TableMapping& mapping,
                                        const std::set<Oid>& ignored, Findings& findings);

  size_t size() const { return pairs_.size(); }

  absl::StatusOr<std::vector<Value>> ReadSource(pg::Connection& source) const;
  // Sets each of the target's sequences to its entry in `values` plus `gap` increments, unless it
  // has already been used beyond that. It passes over those whose value is as in `written`, the
  // `values` of an earlier call.
  absl::Status Write(pg::Connection& target, const std::vector<Value>& values, uint64_t gap,
                     const std::vector<Value>& written = {}) const;
  // Returns the names of the sequences whose values differ between two results of ReadSource().
  std::vector<std::string> Moved(const std::vector<Value>& before,
                                 const std::vector<Value>& after) const;

 private:
  struct Sequence {
    Oid oid = 0;
    std::string name;   // Qualified and quoted for SQL.
    std::string owner;  // The column that owns the sequence, if any.
    Oid table = 0;
    int64_t increment = 1;
    int64_t min = 0;
    int64_t max = 0;
    bool cycles = false;
    bool is_usable = false;
  };

  static absl::StatusOr<std::vector<Sequence>> List(pg::Connection& server, bool for_writing);
  absl::StatusOr<std::vector<Value>> Read(pg::Connection& server, bool is_source,
                                          const std::vector<size_t>& indexes) const;

  std::vector<std::pair<Sequence, Sequence>> pairs_;  // The source's, and the target's.
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_SEQUENCES_H_
