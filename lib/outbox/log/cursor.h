// Which events of the log a worker has yet to read or finish. Each event belongs to one of 32
// lanes, by a hash of its key. The workers of a subscription divide the lanes among themselves.
#ifndef PGBARGE_LIB_OUTBOX_LOG_CURSOR_H_
#define PGBARGE_LIB_OUTBOX_LOG_CURSOR_H_

#include <bitset>
#include <cstdint>
#include <deque>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/types/span.h"
#include "lib/outbox/log/id_set.h"

namespace pgbarge::outbox {

inline constexpr int kLaneCount = 32;
using Lanes = std::bitset<kLaneCount>;

// The progress of some lanes, as a checkpoint stores it.
struct LaneProgress {
  Lanes lanes;
  int takeovers = 0;  // How often a worker died holding them, since they last made progress.
  // Contains the id of each unfinished event of these lanes, and of no finished one. Its last range
  // ends at kEndOfIds.
  IdSet unfinished;
};

// The id and the lane of an event that a read of the log has returned.
struct EventRead {
  int64_t id = 0;
  int lane = 0;
  bool is_wanted = false;  // It has the subscription's topic, and is in one of the cursor's lanes.
};

// One worker's position in the log. It does no I/O.
//
// Ids come from a sequence, and commit in another order. So the unread ids are the log's tail and
// the gaps below it. A gap belongs to a transaction that is still open, or that rolled back. To
// tell which, the worker takes a barrier: an xid that is assigned after the read that found the
// gap, and so is later than the xid of the gap's publisher. Once every publisher before the barrier
// has ended, a read that covers the gap and finds nothing there closes it.
class Cursor {
 public:
  void AddLanes(const LaneProgress& share);
  // Forgets these lanes, with their unfinished events.
  void Drop(Lanes lanes);
  Lanes lanes() const;
  Lanes LanesTakenOver(int times) const;
  void ForgetTakeovers();

  IdSet Unread() const;
  // Moves past one read of the log. `events_read` is all that one snapshot shows of Unread() below
  // `covered_end`, in order. All publishers with an xid below `horizon` had ended before that
  // snapshot. Returns the ids of the wanted events that are new, which stay unfinished until
  // Finish().
  std::vector<int64_t> Advance(absl::Span<const EventRead> events_read, int64_t covered_end,
                               int64_t horizon);
  void Finish(int64_t id) { unfinished_.erase(id); }

  // Sets a barrier for the gaps known so far. `xid` must have been assigned after every AddLanes()
  // and Advance() so far.
  void AddBarrier(int64_t xid);
  // The xid of the oldest barrier that gaps are waiting for, or 0.
  int64_t OldestBarrier() const { return barriers_.empty() ? 0 : barriers_.front().xid; }

  std::vector<LaneProgress> ProgressOf(Lanes lanes) const;

 private:
  // Lanes that have the same position. Lanes taken from different workers start at different
  // positions, until reading evens them out.
  struct Group {
    Lanes lanes;
    int takeovers = 0;
    IdSet unread;
  };
  struct Unfinished {
    int lane = 0;
    // The ids from here up to the event's own belong to other topics or lanes. Storing them as
    // unfinished keeps a checkpoint to a few ranges, however topics and lanes interleave.
    int64_t from = 0;
  };
  struct Barrier {
    int64_t xid = 0;
    int64_t end = 0;  // Every id below this had been drawn.
  };

  bool IsUnread(const EventRead& read) const;
  void MergeGroups();

  std::vector<Group> groups_;
  absl::btree_map<int64_t, Unfinished> unfinished_;
  std::deque<Barrier> barriers_;
  int64_t settled_end_ = 0;  // No id below this can still be committed.
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_LOG_CURSOR_H_
