#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_KEY_QUEUES_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_KEY_QUEUES_H_

#include <cstdint>
#include <list>
#include <map>
#include <random>
#include <set>
#include <stop_token>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/time/time.h"
#include "lib/outbox/log/attempt.h"
#include "lib/outbox/log/cursor.h"

namespace pgbarge::outbox {

// The events that a worker has in hand, and the rules for which may run. No I/O, and no locking.
//
// A strand is what must stay in order: the events of one key, or one event without a key. All that
// a strand has parked comes before all that it has unfinished in the log. So once it fails, all of
// its events in hand are parked together, and later ones follow them, until the parked ones are
// through.
//
// The database must have taken each TakeChanges() before the next Add(), or else Clear() is due.
class Strands {
 public:
  struct Strand;

  // One call of a handler, which may read `events` without a lock.
  struct Job {
    struct Ticket {
      Strand* strand;
      bool is_parked;
      bool is_suspect;
      bool runs_alone;
      bool is_cleared;
    };

    std::vector<Event> events;
    std::vector<Ticket> tickets;  // One for each.
    absl::Time started;
    std::stop_source stop;
    bool is_abandoned = false;  // Its result does not count. It still occupies its strands.
    bool is_timed = false;      // It is in the handler.
  };

  struct Waiting {
    Delivery delivery;
    bool runs_alone = false;  // It was in a batch that failed.
    bool is_cleared = false;  // It is under suspicion, and its next attempt has been recorded.
  };

  struct Strand {
    std::string name;
    int lane = 0;
    std::list<Waiting> waiting;
    Job* job = nullptr;
    int64_t listed_as = 0;     // Its key in `ready_` or `untried_`, or 0.
    bool is_halted = false;    // Nothing starts, and the next checkpoint parks it all.
    bool uses_parked = false;  // One of its parked events is in hand, or has just been.
    bool is_whole = false;     // All of them are, so events from the log can queue here.
  };

  explicit Strands(const Subscription& subscription);

  size_t size() const { return size_; }
  size_t bytes() const { return bytes_; }
  bool HasReady() const { return !ready_.empty(); }

  // All from the log, or all parked; in order within each strand.
  void Add(std::vector<Delivery> deliveries);
  // Those whose parked events must not be added now.
  std::vector<std::string> BusyNames() const;

  // Events start only in `open` lanes. In `suspect` lanes, each attempt is first recorded.
  void SetLanes(Lanes open, Lanes suspect);
  // Forgets the events of lanes that have been given up.
  void Drop(Lanes lanes);
  // Forgets everything. No job may be running, but for abandoned ones.
  void Clear();

  // Fills an empty `job` with the lowest ids that may run. Needs HasReady().
  void Start(Job& job, size_t most_events);
  // One of these settles each job's events.
  void Succeed(const Job& job);
  void Fail(const Job& job, const std::string& error);
  void PutBack(const Job& job);
  // Frees its strands, and empties it.
  void End(Job& job);
  // Has the events behind it parked, to make room for those of other strands.
  void Evict(const Job& job);

  size_t handled_count() const { return changes_.handled.size(); }
  bool HasChanges() const { return has_ended_ || MustSave(); }
  // Whether a strand is waiting for them to be saved, or a read would mislead without that.
  bool MustSave() const { return must_save_ || !changes_.parked.empty(); }
  Changes TakeChanges();

  // A trial is an attempt that is recorded before it is made. Trials run one at a time, so that a
  // crash is blamed on the right event.
  bool WantsTrial() const { return !untried_.empty(); }
  // Adds the next one's record to what TakeChanges() has just returned. Needs WantsTrial().
  void RecordTrial(Changes& changes);
  // Lets it run, once that is saved.
  void BeginTrial();
  // Whether the last one still keeps others waiting.
  bool IsTrialOn(absl::Time now) const;

 private:
  void AddFromLog(Delivery delivery);
  void AddParked(Delivery delivery, bool is_first);
  Strand& FindOrAdd(std::string name, int lane);
  void Halt(Strand& strand);
  void UseParked(Strand& strand);
  void Park(Strand& strand);
  void Withdraw(Waiting& waiting);
  void Forget(const Event& event);
  void ForgetWaiting(Strand& strand);
  Failure FailureOf(const Event& event, int attempts, std::string error);
  // After any change of a strand: lists it if it can run, and removes it if nothing is left.
  void Review(Strand& strand);
  void ReviewAll();
  void Unlist(Strand& strand);

  const Subscription& subscription_;
  std::unordered_map<std::string, Strand> strands_;
  std::map<int64_t, Strand*> ready_;    // By the id of the first event.
  std::map<int64_t, Strand*> untried_;  // Likewise, those that need a trial.
  std::set<Strand*> troubled_;          // Those that are halted, or use parked events.
  Lanes open_;
  Lanes suspect_;
  size_t size_ = 0;
  size_t bytes_ = 0;
  Changes changes_;
  bool must_save_ = false;
  bool has_ended_ = false;

  Strand* recorded_ = nullptr;  // Between RecordTrial() and BeginTrial().
  int64_t on_trial_ = 0;
  absl::Time trial_over_;
  std::minstd_rand jitter_;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_KEY_QUEUES_H_
