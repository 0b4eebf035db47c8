#include "lib/outbox/dispatch/key_queues.h"

#include <deque>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "lib/base/testing.h"
#include "lib/base/wait.h"

namespace pgbarge::outbox {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;
using Ids = std::vector<int64_t>;

Attempt FromLog(int64_t id, const std::string& key, bool key_has_parked = false) {
  return {.event = {.id = id, .key = key}, .has_other_parked = key_has_parked};
}

Attempt Parked(int64_t id, const std::string& key, int attempt, bool more_follow = false) {
  return {.event = {.id = id, .key = key, .attempt = attempt},
          .is_parked = true,
          .has_other_parked = more_follow};
}

Ids IdsOf(const KeyQueues::Job& job) {
  Ids ids;
  ids.reserve(job.events.size());
  for (const Event& event : job.events) ids.push_back(event.id);
  return ids;
}

class KeyQueuesTest : public ::testing::Test {
 protected:
  KeyQueuesTest() { queues_.SetLanes(Lanes().set(), {}); }

  KeyQueues::Job& Start(size_t max_events = 1) {
    queues_.Start(jobs_.emplace_back(), max_events);
    return jobs_.back();
  }

  void Succeed(KeyQueues::Job& job) {
    queues_.Succeed(job);
    queues_.End(job);
  }

  void Fail(KeyQueues::Job& job) {
    queues_.Fail(job, "no luck");
    queues_.End(job);
  }

  // Handles every event that may run, one at a time, and returns their ids.
  Ids HandleAll() {
    Ids ids;
    while (queues_.HasReady()) {
      KeyQueues::Job& job = Start();
      ids.push_back(job.events[0].id);
      Succeed(job);
    }
    return ids;
  }

  // Fails attempt number `attempt` of a parked event, and returns what is to be stored.
  Failure FailAttempt(int attempt) {
    queues_.Add({Parked(1, "a", attempt)});
    Fail(Start());
    return queues_.TakeChanges().failures.at(0);
  }

  Subscription subscription_ = {.first_retry_delay = absl::Seconds(2),
                                .longest_retry_delay = absl::Seconds(20),
                                .max_attempts = 6};
  KeyQueues queues_{subscription_};
  std::deque<KeyQueues::Job> jobs_;
};

// Event 1 has died, and its key has gone on to events 2 and 3. Event 4 has another key.
class RevivalTest : public KeyQueuesTest {
 protected:
  RevivalTest() {
    EXPECT_EQ(FailAttempt(6).kind, Failure::Kind::kDead);
    queues_.Add({FromLog(4, "b")});
    other_ = &Start();
    queues_.Add({FromLog(2, "a"), FromLog(3, "a")});
  }

  Changes ShowOutage() {
    Fail(*other_);
    return queues_.TakeChanges();
  }

  KeyQueues::Job* other_;
};

TEST_F(RevivalTest, TheKeysLaterEventsAreParkedBehindIt) {
  const Changes changes = ShowOutage();
  EXPECT_THAT(changes.revived, ElementsAre(1));
  EXPECT_THAT(changes.parked, UnorderedElementsAre(2, 3, 4));
  EXPECT_FALSE(queues_.HasReady());
}

TEST_F(RevivalTest, ItWaitsForALaterEventToFail) {
  KeyQueues::Job& later = Start();
  EXPECT_THAT(ShowOutage().revived, IsEmpty());
  Fail(later);
  EXPECT_THAT(queues_.TakeChanges().revived, ElementsAre(1));
}

TEST_F(RevivalTest, AnEventThatHasBeenOvertakenStaysDead) {
  KeyQueues::Job& later = Start();
  EXPECT_THAT(ShowOutage().revived, IsEmpty());
  Succeed(later);
  queues_.Add({FromLog(5, "c")});
  Fail(Start());
  Fail(Start());
  ASSERT_TRUE(queues_.outage().is_on());
  EXPECT_THAT(queues_.TakeChanges().revived, IsEmpty());
}

TEST_F(RevivalTest, AnotherWorkerMayHaveOvertakenIt) {
  Succeed(*other_);
  HandleAll();
  queues_.TakeChanges();
  EXPECT_EQ(FailAttempt(6).kind, Failure::Kind::kDead);
  queues_.Clear();
  queues_.SetLanes(Lanes().set(), {});
  queues_.Add({FromLog(5, "c")});
  Fail(Start());
  ASSERT_TRUE(queues_.outage().is_on());
  EXPECT_THAT(queues_.TakeChanges().revived, IsEmpty());
}

TEST_F(KeyQueuesTest, AKeyRunsOneEventAtATimeWhileOthersPass) {
  queues_.Add({FromLog(1, "a"), FromLog(2, "a"), FromLog(3, "b"), FromLog(4, "b")});
  KeyQueues::Job& first = Start();
  EXPECT_THAT(IdsOf(first), ElementsAre(1));
  EXPECT_THAT(HandleAll(), ElementsAre(3, 4));
  Succeed(first);
  EXPECT_THAT(HandleAll(), ElementsAre(2));
  EXPECT_THAT(queues_.TakeChanges().handled, ElementsAre(3, 4, 1, 2));
  EXPECT_EQ(queues_.size(), 0U);
  EXPECT_EQ(queues_.bytes(), 0U);
}

TEST_F(KeyQueuesTest, EventsWithoutAKeyDoNotWaitForEachOther) {
  queues_.Add({FromLog(1, ""), FromLog(2, "")});
  Start();
  EXPECT_THAT(HandleAll(), ElementsAre(2));
}

TEST_F(KeyQueuesTest, AFailureParksItsWholeKeyAndNoOther) {
  queues_.Add({FromLog(1, "a"), FromLog(2, "b"), FromLog(3, "a")});
  Fail(Start());
  EXPECT_TRUE(queues_.MustSave());
  EXPECT_THAT(HandleAll(), ElementsAre(2));

  const Changes changes = queues_.TakeChanges();
  EXPECT_THAT(changes.parked, ElementsAre(1, 3));
  ASSERT_EQ(changes.failures.size(), 1U);
  EXPECT_EQ(changes.failures[0].id, 1);
  EXPECT_EQ(changes.failures[0].kind, Failure::Kind::kRetry);
  EXPECT_EQ(changes.failures[0].attempts, 1);
  EXPECT_EQ(changes.failures[0].error, "no luck");
  EXPECT_EQ(queues_.size(), 0U);
}

TEST_F(KeyQueuesTest, ALaterEventIsParkedBehindThoseThatAreNotLoaded) {
  queues_.Add({Parked(1, "a", 2, /*more_follow=*/true)});
  queues_.Add({FromLog(5, "a", /*key_has_parked=*/true)});
  EXPECT_THAT(HandleAll(), ElementsAre(1));
  const Changes changes = queues_.TakeChanges();
  EXPECT_THAT(changes.parked, ElementsAre(5));
  EXPECT_THAT(changes.unparked, ElementsAre(1));
}

TEST_F(KeyQueuesTest, ALaterEventQueuesInMemoryOnceAllParkedOnesAreLoaded) {
  queues_.Add({Parked(1, "a", 1, /*more_follow=*/true), Parked(2, "a", 1)});
  EXPECT_THAT(queues_.BusyNames(), ElementsAre("k  a"));
  queues_.Add({FromLog(5, "a", /*key_has_parked=*/true)});
  EXPECT_THAT(HandleAll(), ElementsAre(1, 2, 5));
  // Until the checkpoint deletes them, a load would bring the handled events again.
  EXPECT_THAT(queues_.BusyNames(), ElementsAre("k  a"));
  const Changes changes = queues_.TakeChanges();
  EXPECT_THAT(changes.parked, IsEmpty());
  EXPECT_THAT(changes.unparked, ElementsAre(1, 2));
  EXPECT_THAT(queues_.BusyNames(), IsEmpty());
}

TEST_F(KeyQueuesTest, TheRetryDelayDoublesUpToItsLimit) {
  for (const auto& [attempt, seconds] : {std::pair(1, 2), {2, 4}, {3, 8}, {4, 16}, {5, 20}}) {
    const Failure failure = FailAttempt(attempt);
    EXPECT_EQ(failure.kind, Failure::Kind::kRetry);
    EXPECT_EQ(failure.attempts, attempt);
    EXPECT_GE(failure.delay, absl::Seconds(seconds) / 2);
    EXPECT_LE(failure.delay, absl::Seconds(seconds));
  }
}

TEST_F(KeyQueuesTest, TheLastAttemptLeavesAnEventDead) {
  EXPECT_EQ(FailAttempt(6).kind, Failure::Kind::kDead);
  subscription_.block_key_when_dead = true;
  EXPECT_EQ(FailAttempt(5).kind, Failure::Kind::kRetry);
  EXPECT_EQ(FailAttempt(6).kind, Failure::Kind::kBlock);
}

TEST_F(KeyQueuesTest, AFailedBatchCostsNoAttemptAndRunsOneByOne) {
  queues_.Add({FromLog(1, "a"), FromLog(2, "b"), FromLog(3, "a")});
  KeyQueues::Job& batch = Start(10);
  EXPECT_THAT(IdsOf(batch), ElementsAre(1, 2, 3));
  Fail(batch);
  for (const int64_t id : {1, 2, 3}) {
    KeyQueues::Job& job = Start(10);
    ASSERT_THAT(IdsOf(job), ElementsAre(id));
    Succeed(job);
  }
  EXPECT_THAT(queues_.TakeChanges().failures, IsEmpty());
}

TEST_F(KeyQueuesTest, ARedrivenEventGoesAheadOfThoseInMemory) {
  queues_.Add({FromLog(7, "a"), FromLog(8, "a")});
  queues_.Add({Parked(1, "a", 1)});
  EXPECT_FALSE(queues_.HasReady());
  EXPECT_THAT(queues_.TakeChanges().parked, ElementsAre(7, 8));
}

TEST_F(KeyQueuesTest, EvictingParksWhatWaitsBehindASlowEvent) {
  queues_.Add({FromLog(1, "a"), FromLog(2, "a"), FromLog(3, "a")});
  KeyQueues::Job& slow = Start();
  queues_.Evict(slow);
  EXPECT_THAT(queues_.TakeChanges().parked, UnorderedElementsAre(1, 2, 3));
  EXPECT_EQ(queues_.size(), 1U);
  Succeed(slow);
  EXPECT_THAT(queues_.TakeChanges().unparked, ElementsAre(1));
}

TEST_F(KeyQueuesTest, InASuspectLaneAnAttemptIsRecordedBeforeItRuns) {
  queues_.SetLanes(Lanes().set(), Lanes().set());
  queues_.Add({FromLog(1, "a"), FromLog(2, "b")});
  ASSERT_TRUE(queues_.WantsRecordedAttempt());
  Changes changes = queues_.TakeChanges();
  queues_.RecordAttempt(changes);
  EXPECT_THAT(changes.parked, ElementsAre(1));
  EXPECT_EQ(changes.failures.at(0).kind, Failure::Kind::kSuspect);
  EXPECT_EQ(changes.failures.at(0).attempts, 1);
  EXPECT_FALSE(queues_.HasReady());

  const absl::Time now = MonotonicNow();
  queues_.BeginRecordedAttempt();
  EXPECT_TRUE(queues_.IsRecordedAttemptRunning(now));
  EXPECT_THAT(HandleAll(), ElementsAre(1));
  EXPECT_FALSE(queues_.IsRecordedAttemptRunning(now));
}

TEST_F(KeyQueuesTest, AnEventThatCrashedItsLastAttemptDiesWithoutRunning) {
  Attempt crashed = Parked(1, "a", 7);
  crashed.is_suspect = true;
  queues_.Add({crashed});
  EXPECT_FALSE(queues_.HasReady() || queues_.WantsRecordedAttempt());
  const Failure failure = queues_.TakeChanges().failures.at(0);
  EXPECT_EQ(failure.kind, Failure::Kind::kDead);
  EXPECT_EQ(failure.attempts, 6);
}

// Plays the worker and table `parked` against the queues, with random batches and failures.
class KeyQueuesModelTest : public KeyQueuesTest {
 protected:
  static constexpr int64_t kEvents = 2000;

  void Checkpoint() {
    const Changes changes = queues_.TakeChanges();
    for (const int64_t id : changes.parked) parked_[keys_.at(id)].emplace(id, 0);
    for (const int64_t id : changes.unparked) EXPECT_EQ(parked_[keys_.at(id)].erase(id), 1U);
    for (const Failure& failure : changes.failures) {
      parked_[keys_.at(failure.id)].at(failure.id) = failure.attempts;
    }
  }

  void ReadLog() {
    if (queues_.MustSave()) Checkpoint();
    const int64_t id = std::ssize(keys_) + 1;
    if (id > kEvents) return;
    const std::string& key = keys_[id] = absl::StrCat(random_() % 5);
    unhandled_[key].insert(id);
    queues_.Add({FromLog(id, key, !parked_[key].empty())});
  }

  void LoadParked() {
    if (queues_.MustSave()) Checkpoint();
    const std::vector<std::string> busy = queues_.BusyNames();
    std::vector<Attempt> attempts;
    for (const auto& [key, events] : parked_) {
      if (std::find(busy.begin(), busy.end(), "k  " + key) != busy.end()) continue;
      uint64_t room = 1 + random_() % 8;
      for (const auto& [id, failures] : events) {
        attempts.push_back(Parked(id, key, failures + 1, id != events.rbegin()->first));
        if (--room == 0) break;
      }
    }
    queues_.Add(std::move(attempts));
  }

  void EndAJob() {
    if (running_.empty()) return;
    std::swap(running_[random_() % running_.size()], running_.back());
    KeyQueues::Job& job = *running_.back();
    running_.pop_back();
    if (random_() % 8 == 0) {
      Fail(job);
      return;
    }
    for (const Event& event : job.events) {
      std::set<int64_t>& unhandled = unhandled_[event.key];
      ASSERT_TRUE(!unhandled.empty() && *unhandled.begin() == event.id) << event.id;
      unhandled.erase(event.id);
      ++handled_;
    }
    Succeed(job);
  }

  std::mt19937_64 random_ = SeededRandom();
  std::map<int64_t, std::string> keys_;
  std::map<std::string, std::set<int64_t>> unhandled_;
  std::map<std::string, std::map<int64_t, int>> parked_;  // Each event's failures, by key and id.
  std::vector<KeyQueues::Job*> running_;
  int64_t handled_ = 0;
};

TEST_F(KeyQueuesModelTest, EveryEventIsHandledOnceAndInItsKeysOrder) {
  subscription_.max_attempts = 1000;
  for (int step = 0; handled_ < kEvents && step < 1000 * kEvents && !HasFailure(); ++step) {
    const uint64_t roll = random_() % 10;
    if (roll < 2) ReadLog();
    if (roll == 2) LoadParked();
    if (roll == 3) Checkpoint();
    if (roll >= 4 && roll < 7 && queues_.HasReady()) running_.push_back(&Start(1 + random_() % 3));
    if (roll >= 7) EndAJob();
  }
  EXPECT_EQ(handled_, kEvents);
  Checkpoint();
  for (const auto& [key, events] : parked_) EXPECT_THAT(events, IsEmpty()) << key;
  EXPECT_EQ(queues_.bytes(), 0U);
}

}  // namespace
}  // namespace pgbarge::outbox
