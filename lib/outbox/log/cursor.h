#ifndef PGBARGE_LIB_OUTBOX_LOG_CURSOR_H_
#define PGBARGE_LIB_OUTBOX_LOG_CURSOR_H_

#include <bitset>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "absl/types/span.h"
#include "lib/outbox/log/id_set.h"

namespace pgbarge::outbox {

inline constexpr int kLaneCount = 32;
using Lanes = std::bitset<kLaneCount>;

// The progress of some lanes, as a checkpoint stores it.
struct Share {
  Lanes lanes;
  int takeovers = 0;
  // Has each event of these lanes that is not finished, and none that is. It runs to kEndOfIds.
  IdSet unfinished;
};

// An event that a read has seen.
struct Sighting {
  int64_t id = 0;
  int lane = 0;
  bool is_wanted = false;  // It has the subscription's topic, and is in one of the cursor's lanes.
};

// Where one worker stands in the log. No I/O.
//
// Ids are drawn in one order and committed in another, so what is unread is a tail and the holes
// below it. A hole is a transaction that is still open, or one that rolled back. To tell which, the
// worker takes a barrier: an xid that is assigned after the read that found the hole, and so is
// later than its publisher's. Once every publisher before the barrier has ended, a read that covers
// the hole and sees nothing there closes it.
class Cursor {
 public:
  void Adopt(const Share& share);
  // Forgets these lanes, with their unfinished events.
  void Drop(Lanes lanes);
  Lanes lanes() const;
  Lanes LanesTakenOver(int times) const;
  void ForgetTakeovers();

  IdSet Unread() const;
  // Takes all that one snapshot shows of Unread() below `covered_end`, in order. All publishers
  // with an xid below `horizon` had ended before that snapshot. Returns the ids of the wanted
  // events that are new, which stay unfinished until Finish().
  std::vector<int64_t> Advance(absl::Span<const Sighting> sightings, int64_t covered_end,
                               int64_t horizon);
  void Finish(int64_t id) { in_hand_.erase(id); }

  // `xid` was assigned after every Adopt() and Advance() so far.
  void AddBarrier(int64_t xid);
  // The oldest that holes are waiting for, or 0.
  int64_t OldestBarrier() const { return barriers_.empty() ? 0 : barriers_.front().xid; }

  std::vector<Share> SharesOf(Lanes lanes) const;

 private:
  // Lanes that came from different workers stand at different places, until reading evens them out.
  struct Group {
    Lanes lanes;
    int takeovers = 0;
    IdSet unread;
  };
  struct InHand {
    int lane = 0;
    // The ids from here up to the event's are not ours. Counting them in keeps a checkpoint to a
    // few ranges, however topics and lanes interleave.
    int64_t from = 0;
  };
  struct Barrier {
    int64_t xid = 0;
    int64_t end = 0;  // Every id below this had been drawn.
  };

  bool IsUnread(const Sighting& sighting) const;
  void MergeGroups();

  std::vector<Group> groups_;
  std::map<int64_t, InHand> in_hand_;
  std::deque<Barrier> barriers_;
  int64_t settled_end_ = 0;  // No id below this can still be committed.
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_LOG_CURSOR_H_
