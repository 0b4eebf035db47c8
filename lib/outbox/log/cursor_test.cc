#include "lib/outbox/log/cursor.h"

#include <map>
#include <set>

#include "lib/base/testing.h"

namespace pgbarge::outbox {
namespace {

TEST(IdSetTest, AgreesWithABitSet) {
  std::mt19937_64 random = SeededRandom();
  const auto make = [](std::bitset<24> bits) {
    IdSet set;
    for (int id = 0; id < 24; ++id) set.Append({id, bits[id] ? id + 1 : id});
    return set;
  };
  for (int round = 0; round < 10000; ++round) {
    const std::bitset<24> a = random();
    std::bitset<24> b;
    for (int density = 0; density <= round % 3; ++density) b |= random();
    ASSERT_EQ(make(a).Plus(make(b)), make(a | b));
    ASSERT_EQ(make(a).Minus(make(b)), make(a & ~b));
    ASSERT_EQ(Must(IdSet::Parse(make(a).ToString())), make(a));
    ASSERT_EQ(make(a).Contains(round % 24), a[round % 24]);
  }
}

// Publishers, and two workers that pass lanes to each other, in random interleavings.
class Model {
 public:
  Model() { AddLanes(0, {{Lanes().set(), 0, Must(IdSet::Parse("{[1,9223372036854775807)}"))}}); }

  void Step(bool publishes) {
    const int worker = static_cast<int>(random_() % 2);
    switch (random_() % 8) {
      case 0:
        if (publishes) open_[++last_xid_];
        return;
      case 1:
        return publishes ? Draw() : End();
      case 2:
        return random_() % 2 == 0 ? Draw() : End();
      case 3:
      case 4:
        return Read(worker);
      case 5:
        return Finish(worker);
      case 6:
        return cursors_[worker].AddBarrier(++last_xid_);
      default:
        if (random_() % 10 == 0) HandOver(worker);
    }
  }

  void ExpectAllFinished() const {
    EXPECT_GT(finished_.size(), 100);
    for (const auto& [id, event] : log_) EXPECT_EQ(finished_.contains(id), event.is_wanted) << id;
    for (const Cursor& cursor : cursors_) {
      for (const LaneProgress& share : cursor.ProgressOf(Lanes().set())) {
        EXPECT_EQ(share.unfinished.ranges().size(), 1) << share.unfinished.ToString();
      }
    }
  }

 private:
  template <typename Container>
  auto Any(Container& container) {
    return std::next(container.begin(), static_cast<int>(random_() % container.size()));
  }

  void Draw() {
    if (open_.empty()) return;
    Any(open_)->second.push_back({++last_id_, static_cast<int>(random_() % 4), random_() % 4 > 0});
  }

  void End() {
    if (open_.empty()) return;
    const auto transaction = Any(open_);
    if (random_() % 4 == 0) transaction->second.clear();
    for (const EventRead& event : transaction->second) log_[event.id] = event;
    open_.erase(transaction);
  }

  void Read(int worker) {
    Cursor& cursor = cursors_[worker];
    const IdSet unread = cursor.Unread();
    const size_t limit = 1 + random_() % 6;
    std::vector<EventRead> seen;
    for (const IdSet::Range& range : unread.ranges()) {
      for (auto entry = log_.lower_bound(range.begin);
           entry != log_.end() && entry->first < range.end && seen.size() < limit; ++entry) {
        seen.push_back(entry->second);
        seen.back().is_wanted &= cursor.lanes()[entry->second.lane];
      }
    }
    const int64_t horizon = open_.empty() ? last_xid_ + 1 : open_.begin()->first;
    for (const int64_t id :
         cursor.Advance(seen, seen.size() == limit ? seen.back().id + 1 : kEndOfIds, horizon)) {
      EXPECT_TRUE(unfinished_[worker].insert(id).second) << id;
    }
  }

  void Finish(int worker) {
    if (unfinished_[worker].empty()) return;
    const int64_t id = unfinished_[worker].extract(Any(unfinished_[worker])).value();
    cursors_[worker].Finish(id);
    EXPECT_TRUE(finished_.insert(id).second) << id;
  }

  void HandOver(int worker) {
    const Lanes lanes = random_();
    AddLanes(1 - worker, cursors_[worker].ProgressOf(lanes));
    cursors_[worker].Drop(lanes);
    std::erase_if(unfinished_[worker], [&](int64_t id) { return lanes[log_[id].lane]; });
  }

  void AddLanes(int worker, const std::vector<LaneProgress>& shares) {
    for (const LaneProgress& share : shares) cursors_[worker].AddLanes(share);
  }

  std::mt19937_64 random_ = SeededRandom();
  int64_t last_xid_ = 0;
  int64_t last_id_ = 0;
  std::map<int64_t, std::vector<EventRead>> open_;
  std::map<int64_t, EventRead> log_;
  std::array<Cursor, 2> cursors_;
  std::array<std::set<int64_t>, 2> unfinished_;
  std::set<int64_t> finished_;
};

TEST(CursorTest, EveryCommittedEventComesOnceAndEveryHoleCloses) {
  Model model;
  for (int burst = 0; burst < 300; ++burst) {
    for (int step = 0; step < 600; ++step) model.Step(/*publishes=*/step < 150);
  }
  for (int step = 0; step < 50000; ++step) model.Step(/*publishes=*/false);
  model.ExpectAllFinished();
}

}  // namespace
}  // namespace pgbarge::outbox
