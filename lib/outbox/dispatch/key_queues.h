// The per-key queues that keep each key's events in order.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_KEY_QUEUES_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_KEY_QUEUES_H_

#include <cstdint>
#include <list>
#include <random>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/time/time.h"
#include "lib/outbox/dispatch/outage.h"
#include "lib/outbox/log/attempt.h"
#include "lib/outbox/log/cursor.h"

namespace pgbarge::outbox {

// The events that a worker has in memory, and the rules for which may run. It does no I/O and no
// locking; Scheduler calls it under its mutex. The log is the table of published events, and a lane
// is a share of the keys that one worker has at a time.
//
// There is a queue for each key, and one for each event without a key. When an event fails, all of
// its queue is parked: copied from the log into table `parked`. Later events of that key are parked
// too, until the parked ones are handled. So a key's parked events are always older than its
// unfinished events in the log, and they run first.
//
// The result of each TakeChanges() must be saved before the next Add(). If saving fails, call
// Clear().
class KeyQueues {
 public:
  struct Queue;

  // One call of a handler, which may read `events` without a lock.
  struct Job {
    // Where one of the events came from, so that it can be put back.
    struct Origin {
      Queue* queue;
      bool is_parked;
      bool is_suspect;
      // It was put back from a job of several events, and gets a job to itself.
      bool runs_alone;
      bool is_recorded;
    };

    std::vector<Event> events;
    std::vector<Origin> origins;  // One for each of `events`.
    absl::Time started;
    std::stop_source stop;
    bool is_abandoned = false;  // Its result is ignored, but its queues wait until it returns.
    bool is_timed = false;      // The handler's timeout applies.
  };

  struct Queue {
    // As pgbarge_outbox.queue_name() spells it.
    std::string name;
    int lane = 0;
    std::list<Attempt> waiting;
    Job* job = nullptr;
    int64_t listed_as = 0;     // Its key in `ready_` or `needs_record_`, or 0.
    bool is_halted = false;    // Nothing starts, and the next checkpoint parks its events.
    bool uses_parked = false;  // One of its parked events is in memory, or was since TakeChanges().
    // All its parked events are in memory, so events from the log can follow them here.
    bool has_all_parked = false;
  };

  explicit KeyQueues(const Subscription& subscription);

  size_t size() const { return size_; }
  size_t bytes() const { return bytes_; }
  bool HasReady() const;
  const Outage& outage() const { return outage_; }

  // Adds events, either all from the log or all parked. The events of each key must be in order
  // and, if parked, adjacent.
  void Add(std::vector<Attempt> attempts);
  // The names of the queues whose parked events must not be loaded now.
  std::vector<std::string> BusyNames() const;

  // Lets events start only in `open` lanes. In `suspect` lanes, each attempt must be recorded
  // first.
  void SetLanes(Lanes open, Lanes suspect);
  // Forgets the events of lanes that have been given up.
  void Drop(Lanes lanes);
  // Forgets everything. No job may be running, but for abandoned ones.
  void Clear();

  // Fills an empty `job` with the lowest ids that may run. Requires HasReady().
  void Start(Job& job, size_t max_events);
  // Call one of the next three functions with each job's result, and then End(). PutBack() returns
  // the job's events to their queues without counting an attempt. Fail() of a single event counts
  // an attempt and halts its queue; at max_attempts the event is dead, or blocks its key. Fail() of
  // several events acts as PutBack(), and each of them then gets a job to itself. In an outage,
  // no attempt is counted, unless the handler has said that it `is_bad_event`.
  void Succeed(const Job& job);
  void Fail(const Job& job, const std::string& error, bool is_bad_event = false);
  void PutBack(const Job& job);
  // Lets the job's queues continue, and empties the job.
  void End(Job& job);
  // Halts each queue that has events waiting behind `job`. The next TakeChanges() parks the events
  // of those queues, which makes room for other keys.
  void Evict(const Job& job);

  size_t handled_count() const { return changes_.handled.size(); }
  bool HasChanges() const { return has_ended_ || MustSave(); }
  // Whether the changes must be saved now: a queue is waiting for that, or the next read would miss
  // a key's newly parked events.
  bool MustSave() const { return must_save_ || !changes_.parked.empty(); }
  Changes TakeChanges();

  // Whether an event waits for a recorded attempt: one that is stored as failed before it is made,
  // so that it counts even if it crashes the process. So that a crash is charged to the right
  // event, the next recorded attempt waits for this one: for up to a second, or until it ends if
  // its event is suspected of a crash.
  bool WantsRecordedAttempt() const { return !needs_record_.empty(); }
  // Adds the record of the next such attempt to what TakeChanges() has just returned. Requires
  // WantsRecordedAttempt().
  void RecordAttempt(Changes& changes);
  // Lets the attempt from RecordAttempt() run. Call it once the record is saved.
  void BeginRecordedAttempt();
  // Whether the last recorded attempt still keeps the next one waiting.
  bool IsRecordedAttemptRunning(absl::Time now) const;

 private:
  // One event alone cannot show an outage, so it may die of one that shows only later.
  struct Death {
    int64_t id;
    std::string queue;
    int lane;
  };

  void Revive();
  void AddFromLog(Attempt attempt);
  void AddParked(Attempt attempt, bool is_first);
  Queue& FindOrAdd(const std::string& name, int lane);
  void Halt(Queue& queue);
  void UseParked(Queue& queue);
  void Park(Queue& queue);
  void Withdraw(Attempt& attempt);
  void Forget(const Event& event);
  void ForgetWaiting(Queue& queue);
  Failure FailureOf(const Event& event, int attempts, std::string error);
  // Call after any change to a queue: lists it if it can run, and removes it if nothing is left.
  void Relist(Queue& queue);
  void RelistAll();
  void Unlist(Queue& queue);

  const Subscription& subscription_;
  absl::node_hash_map<std::string, Queue> queues_;
  absl::btree_map<int64_t, Queue*> ready_;  // Queues that can run, by the id of their first event.
  // Queues that can run once their attempt is recorded, by the id of their first event.
  absl::btree_map<int64_t, Queue*> needs_record_;
  std::set<Queue*> busy_;  // Queues that are halted, or use parked events.
  Lanes open_;
  Lanes suspect_;
  size_t size_ = 0;
  size_t bytes_ = 0;
  Outage outage_{subscription_};
  std::vector<Death> deaths_;  // Since the last success.
  Changes changes_;
  bool must_save_ = false;
  bool has_ended_ = false;

  Queue* recorded_ = nullptr;  // Set between RecordAttempt() and BeginRecordedAttempt().
  int64_t recorded_id_ = 0;
  absl::Time recorded_alone_until_;
  std::minstd_rand jitter_;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_KEY_QUEUES_H_
