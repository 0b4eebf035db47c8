// The rule for which of the repeats that JetStream drops must be stored again. It does no I/O.
#ifndef PGBARGE_LIB_SINKS_DESTINATIONS_NATS_REPEATS_H_
#define PGBARGE_LIB_SINKS_DESTINATIONS_NATS_REPEATS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/strings/string_view.h"

namespace pgbarge::sinks {

// Where JetStream has forgotten the IDs of only the older repeats, it stores those again. Their
// keys would end on an old value if it dropped the later ones. Each answer has the sequence number
// of the copy that JetStream holds, also for a dropped repeat, which shows whether that copy stands
// behind the key's earlier messages.
class NatsRepeats {
 public:
  // Call it with each answer, in the order of each key's messages. Returns false if the copy at
  // `sequence` is out of place, so that the message must be stored under a new ID.
  bool Accept(absl::string_view topic_and_key, bool is_barrier, uint64_t sequence,
              bool is_dropped) {
    uint64_t& of_key = of_keys_[absl::Hash<absl::string_view>()(topic_and_key) % of_keys_.size()];
    if (is_dropped && sequence < (is_barrier ? highest_ : std::max(of_key, of_barrier_)))
      return false;
    of_key = std::max(of_key, sequence);
    highest_ = std::max(highest_, sequence);
    if (is_barrier) of_barrier_ = std::max(of_barrier_, sequence);
    return true;
  }

 private:
  // The highest sequence numbers so far. Keys that share an entry cost only a needless repeat.
  std::vector<uint64_t> of_keys_ = std::vector<uint64_t>(size_t{1} << 18);
  uint64_t of_barrier_ = 0;
  uint64_t highest_ = 0;
};

}  // namespace pgbarge::sinks

#endif  // PGBARGE_LIB_SINKS_DESTINATIONS_NATS_REPEATS_H_
