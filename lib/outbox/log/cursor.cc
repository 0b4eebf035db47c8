#include "lib/outbox/log/cursor.h"

#include <algorithm>
#include <utility>

namespace pgbarge::outbox {

void Cursor::AddLanes(const LaneProgress& share) {
  groups_.push_back({share.lanes, share.takeovers, share.unfinished});
  // Some of the ids that were not ours now are.
  for (auto& [id, event] : unfinished_) event.from = id;
}

void Cursor::Drop(Lanes lanes) {
  for (Group& group : groups_) group.lanes &= ~lanes;
  std::erase_if(groups_, [](const Group& group) { return group.lanes.none(); });
  absl::erase_if(unfinished_, [&](const auto& entry) { return lanes[entry.second.lane]; });
}

Lanes Cursor::lanes() const { return LanesTakenOver(0); }

Lanes Cursor::LanesTakenOver(int times) const {
  Lanes lanes;
  for (const Group& group : groups_) {
    if (group.takeovers >= times) lanes |= group.lanes;
  }
  return lanes;
}

void Cursor::ForgetTakeovers() {
  for (Group& group : groups_) group.takeovers = 0;
  MergeGroups();
}

IdSet Cursor::Unread() const {
  IdSet unread;
  for (const Group& group : groups_) unread = unread.Plus(group.unread);
  return unread;
}

bool Cursor::IsUnread(const EventRead& read) const {
  return std::any_of(groups_.begin(), groups_.end(), [&](const Group& group) {
    return group.lanes[read.lane] && group.unread.Contains(read.id);
  });
}

std::vector<int64_t> Cursor::Advance(absl::Span<const EventRead> events_read, int64_t covered_end,
                                     int64_t horizon) {
  for (; !barriers_.empty() && barriers_.front().xid < horizon; barriers_.pop_front()) {
    settled_end_ = std::max(settled_end_, barriers_.front().end);
  }
  IdSet passed;
  passed.Append({0, std::min(settled_end_, covered_end)});
  int64_t next = 0;
  int64_t from = 0;
  std::vector<int64_t> fresh;
  for (const EventRead& read : events_read) {
    if (read.id != std::exchange(next, read.id + 1)) from = read.id;
    passed.Append({read.id, next});
    if (!read.is_wanted) continue;
    if (IsUnread(read)) {
      unfinished_.insert(unfinished_.end(), {read.id, {read.lane, from}});
      fresh.push_back(read.id);
    }
    from = next;
  }
  for (Group& group : groups_) group.unread = group.unread.Minus(passed);
  MergeGroups();
  return fresh;
}

void Cursor::MergeGroups() {
  std::vector<Group> merged;
  for (Group& group : groups_) {
    const auto twin = std::find_if(merged.begin(), merged.end(), [&](const Group& other) {
      return other.takeovers == group.takeovers && other.unread == group.unread;
    });
    if (twin == merged.end()) {
      merged.push_back(std::move(group));
    } else {
      twin->lanes |= group.lanes;
    }
  }
  groups_ = std::move(merged);
}

void Cursor::AddBarrier(int64_t xid) {
  int64_t end = 0;  // Of the last id gap.
  for (const Group& group : groups_) {
    const std::vector<IdSet::Range>& ranges = group.unread.ranges();
    if (ranges.size() > 1) end = std::max(end, ranges[ranges.size() - 2].end);
  }
  if (end > (barriers_.empty() ? settled_end_ : barriers_.back().end)) {
    barriers_.push_back({xid, end});
  }
}

std::vector<LaneProgress> Cursor::ProgressOf(Lanes lanes) const {
  std::vector<LaneProgress> shares;
  for (const Group& group : groups_) {
    const Lanes chosen = group.lanes & lanes;
    if (chosen.none()) continue;
    IdSet unfinished;
    for (const auto& [id, event] : unfinished_) {
      if (chosen[event.lane]) unfinished.Append({event.from, id + 1});
    }
    shares.push_back({chosen, group.takeovers, group.unread.Plus(unfinished)});
  }
  return shares;
}

}  // namespace pgbarge::outbox
