#include "lib/outbox/dispatch/key_queues.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "lib/base/collect.h"
#include "lib/base/wait.h"

namespace pgbarge::outbox {
namespace {

constexpr const char* kCrashed = "the process ended while it was handling this event";

// The name of the event's queue, as pgbarge_outbox.queue_name() spells it.
std::string QueueName(const Event& event) {
  if (event.key.empty()) return absl::StrCat("i", event.id);
  if (!absl::StrContains(event.topic, ' ')) return absl::StrCat("k", event.topic, "  ", event.key);
  return absl::StrCat("k", absl::StrReplaceAll(event.topic, {{" ", " _"}}), "  ", event.key);
}

size_t BytesOf(const Event& event) {
  constexpr size_t kPerEvent = 512;
  constexpr size_t kPerHeader = 128;
  size_t bytes = kPerEvent + event.topic.size() + 3 * event.key.size() + event.payload.size();
  for (const auto& [name, value] : event.headers) bytes += kPerHeader + name.size() + value.size();
  return bytes;
}

// Whether the queue's job is running one of the queue's events that is parked, or not parked, as
// `parked` says. An abandoned job does not count.
bool IsRunning(const KeyQueues::Queue& queue, bool parked) {
  return queue.job != nullptr && !queue.job->is_abandoned &&
         std::any_of(queue.job->origins.begin(), queue.job->origins.end(),
                     [&](const KeyQueues::Job::Origin& origin) {
                       return origin.queue == &queue && origin.is_parked == parked;
                     });
}

// Within a queue, parked events come first.
bool HoldsParked(const KeyQueues::Queue& queue) {
  return (!queue.waiting.empty() && queue.waiting.front().is_parked) || IsRunning(queue, true);
}

bool HoldsUnparked(const KeyQueues::Queue& queue) {
  return queue.waiting.empty() ? IsRunning(queue, false) : !queue.waiting.back().is_parked;
}

}  // namespace

KeyQueues::KeyQueues(const Subscription& subscription)
    : subscription_(subscription), jitter_(std::random_device()()) {}

void KeyQueues::Add(std::vector<Attempt> attempts) {
  std::string last_parked;
  for (Attempt& attempt : attempts) {
    if (attempt.is_parked) {
      const std::string name = QueueName(attempt.event);
      AddParked(std::move(attempt), name != std::exchange(last_parked, name));
    } else {
      AddFromLog(std::move(attempt));
    }
  }
}

KeyQueues::Queue& KeyQueues::FindOrAdd(const std::string& name, int lane) {
  const auto [entry, is_new] = queues_.try_emplace(name);
  if (is_new) entry->second = {.name = entry->first, .lane = lane};
  return entry->second;
}

void KeyQueues::AddFromLog(Attempt attempt) {
  Queue& queue = FindOrAdd(QueueName(attempt.event), attempt.lane);
  const bool is_behind = attempt.has_other_parked && !queue.has_all_parked;
  if (is_behind && !HoldsUnparked(queue)) {
    changes_.parked.push_back(attempt.event.id);
  } else {
    // A redrive has parked an event ahead of those in memory.
    if (is_behind) Halt(queue);
    ++size_;
    bytes_ += BytesOf(attempt.event);
    queue.waiting.push_back(std::move(attempt));
  }
  Relist(queue);
}

void KeyQueues::AddParked(Attempt attempt, bool is_first) {
  Queue& queue = FindOrAdd(QueueName(attempt.event), attempt.lane);
  const Event& event = attempt.event;
  if (is_first && (!queue.waiting.empty() || queue.job != nullptr)) {
    Halt(queue);  // A redrive has parked an event ahead of those in memory.
  } else if (is_first && attempt.is_suspect && event.attempt > subscription_.max_attempts) {
    changes_.failures.push_back(FailureOf(event, event.attempt - 1, kCrashed));
    Halt(queue);
  } else if (!queue.is_halted) {
    UseParked(queue);
    queue.has_all_parked = !attempt.has_other_parked;
    ++size_;
    bytes_ += BytesOf(event);
    queue.waiting.push_back(std::move(attempt));
  }
  Relist(queue);
}

std::vector<std::string> KeyQueues::BusyNames() const { return Collect(busy_, &Queue::name); }

void KeyQueues::SetLanes(Lanes open, Lanes suspect) {
  if (open == open_ && suspect == suspect_) return;
  open_ = open;
  suspect_ = suspect;
  RelistAll();
}

void KeyQueues::Drop(Lanes lanes) {
  std::erase_if(deaths_, [&](const Death& death) { return lanes[death.lane]; });
  for (auto& [name, queue] : queues_) {
    if (!lanes[queue.lane]) continue;
    ForgetWaiting(queue);
    queue.is_halted = queue.uses_parked = queue.has_all_parked = false;
    busy_.erase(&queue);
  }
  RelistAll();
}

void KeyQueues::Clear() {
  Drop(Lanes().set());
  open_ = suspect_ = {};
  changes_ = {};
  must_save_ = has_ended_ = false;
  recorded_ = nullptr;
}

bool KeyQueues::HasReady() const {
  return !ready_.empty() && (!outage_.is_paused() || outage_.MayProbe(MonotonicNow()));
}

void KeyQueues::Start(Job& job, size_t max_events) {
  if (outage_.is_paused()) max_events = 1;
  const bool takes_newest = outage_.is_paused() && outage_.Probe(MonotonicNow());
  while (!ready_.empty() && job.events.size() < max_events) {
    Queue& queue = *(takes_newest ? ready_.rbegin()->second : ready_.begin()->second);
    Attempt& first = queue.waiting.front();
    const bool is_alone = first.runs_alone || first.is_recorded;
    if (is_alone && !job.events.empty()) break;
    Unlist(queue);
    queue.job = &job;
    job.origins.push_back(
        {&queue, first.is_parked, first.is_suspect, first.runs_alone, first.is_recorded});
    job.events.push_back(std::move(first.event));
    queue.waiting.pop_front();
    if (is_alone) break;
    // Its next event may join this job, in its turn.
    if (max_events > 1 && !queue.waiting.empty() && !queue.waiting.front().is_suspect) {
      queue.listed_as = queue.waiting.front().event.id;
      ready_.emplace(queue.listed_as, &queue);
    }
  }
  for (const Job::Origin& origin : job.origins) Unlist(*origin.queue);
}

void KeyQueues::Succeed(const Job& job) {
  deaths_.clear();
  for (size_t i = 0; i < job.events.size(); ++i) {
    changes_.handled.push_back(job.events[i].id);
    outage_.OnSuccess(job.events[i].id);
    if (job.origins[i].is_parked) changes_.unparked.push_back(job.events[i].id);
    Forget(job.events[i]);
  }
}

void KeyQueues::Fail(const Job& job, const std::string& error, bool is_bad_event) {
  PutBack(job);
  if (job.events.size() > 1) return;
  const Event& event = job.events[0];
  Failure failure = FailureOf(event, event.attempt, error);
  if (!is_bad_event && subscription_.wait_out_outages) {
    outage_.OnFailure(event.id, MonotonicNow());
    if (outage_.is_on()) {
      failure = {event.id, Failure::Kind::kOutage, event.attempt - 1, outage_.Delay(), error};
    } else if (failure.kind != Failure::Kind::kRetry) {
      outage_.OnDeath(event.id);
      deaths_.push_back({event.id, job.origins[0].queue->name, job.origins[0].queue->lane});
    }
  }
  changes_.failures.push_back(std::move(failure));
  Halt(*job.origins[0].queue);
}

void KeyQueues::PutBack(const Job& job) {
  for (size_t i = job.events.size(); i-- > 0;) {
    const Job::Origin& origin = job.origins[i];
    origin.queue->waiting.push_front({.event = job.events[i],
                                      .lane = origin.queue->lane,
                                      .is_parked = origin.is_parked,
                                      .is_suspect = origin.is_suspect,
                                      .runs_alone = origin.runs_alone || job.events.size() > 1});
    if (origin.is_recorded) Withdraw(origin.queue->waiting.front());
  }
}

void KeyQueues::End(Job& job) {
  has_ended_ = true;
  // Each queue once, as Relist() may remove it.
  std::erase_if(job.origins, [](const Job::Origin& origin) {
    return std::exchange(origin.queue->job, nullptr) == nullptr;
  });
  for (const Job::Origin& origin : job.origins) {
    Queue& queue = *origin.queue;
    // Its next parked events can be loaded only after a checkpoint.
    must_save_ |= queue.uses_parked && !queue.has_all_parked && queue.waiting.empty();
    Relist(queue);
  }
  job.origins.clear();
  job.events.clear();
}

void KeyQueues::Evict(const Job& job) {
  for (const Job::Origin& origin : job.origins) {
    if (!origin.queue->waiting.empty()) Halt(*origin.queue);
  }
}

void KeyQueues::Halt(Queue& queue) {
  queue.is_halted = must_save_ = true;
  busy_.insert(&queue);
}

void KeyQueues::UseParked(Queue& queue) {
  queue.uses_parked = true;
  busy_.insert(&queue);
}

void KeyQueues::Park(Queue& queue) {
  if (queue.job != nullptr && !queue.job->is_abandoned) {
    for (size_t i = 0; i < queue.job->origins.size(); ++i) {
      Job::Origin& origin = queue.job->origins[i];
      if (origin.queue == &queue && !std::exchange(origin.is_parked, true)) {
        changes_.parked.push_back(queue.job->events[i].id);
      }
    }
  }
  for (const Attempt& attempt : queue.waiting) {
    if (!attempt.is_parked) changes_.parked.push_back(attempt.event.id);
  }
  ForgetWaiting(queue);
  queue.is_halted = queue.has_all_parked = false;
  queue.uses_parked = true;
}

// A dead event comes back only if it can still be the first of its key. So it waits for the result
// of a later event that is running, and those that have not started are parked behind it.
void KeyQueues::Revive() {
  std::erase_if(deaths_, [&](const Death& death) {
    const auto queue = queues_.find(death.queue);
    const bool is_in_memory = queue != queues_.end();
    if (!open_[death.lane] || (is_in_memory && queue->second.job != nullptr)) return false;
    if (is_in_memory) Halt(queue->second);
    changes_.revived.push_back(death.id);
    return true;
  });
}

Changes KeyQueues::TakeChanges() {
  // Only before changes that must be saved has the caller added all the events that it has read.
  if (outage_.is_on() && MustSave()) Revive();
  for (Queue* queue : std::exchange(busy_, {})) {
    if (queue->is_halted) Park(*queue);
    // It must not be loaded again while an abandoned job occupies it, either.
    if (HoldsParked(*queue) || (queue->job != nullptr && queue->job->is_abandoned)) {
      busy_.insert(queue);
    } else {
      queue->uses_parked = queue->has_all_parked = false;
    }
    Relist(*queue);
  }
  must_save_ = has_ended_ = false;
  return std::exchange(changes_, {});
}

void KeyQueues::RecordAttempt(Changes& changes) {
  recorded_ = needs_record_.begin()->second;
  Attempt& first = recorded_->waiting.front();
  if (!std::exchange(first.is_parked, true)) changes.parked.push_back(first.event.id);
  if (!recorded_->uses_parked) recorded_->has_all_parked = true;
  UseParked(*recorded_);
  changes.failures.push_back(FailureOf(first.event, first.event.attempt, kCrashed));
  changes.failures.back().kind = Failure::Kind::kSuspect;
}

void KeyQueues::Withdraw(Attempt& attempt) {
  attempt.is_recorded = false;
  const Event& event = attempt.event;
  if (event.id == recorded_id_) recorded_id_ = 0;
  const bool is_suspect = attempt.is_suspect;
  changes_.failures.push_back(
      {.id = event.id,
       .kind = is_suspect ? Failure::Kind::kSuspect : Failure::Kind::kWithdrawn,
       .attempts = event.attempt - 1,
       .error = is_suspect ? kCrashed : ""});
}

void KeyQueues::BeginRecordedAttempt() {
  if (recorded_ == nullptr) return;
  Queue& queue = *std::exchange(recorded_, nullptr);
  Attempt& first = queue.waiting.front();
  first.is_recorded = true;
  recorded_id_ = first.event.id;
  // A slow event that is merely in a suspect lane must not hold up all others, so it runs alone for
  // only a second. A crash after that costs it one attempt and marks it as a suspect, and a
  // suspect's recorded attempts run alone to their end.
  recorded_alone_until_ =
      first.is_suspect ? absl::InfiniteFuture() : MonotonicNow() + absl::Seconds(1);
  Relist(queue);
}

bool KeyQueues::IsRecordedAttemptRunning(absl::Time now) const {
  return recorded_id_ != 0 && now < recorded_alone_until_;
}

void KeyQueues::Forget(const Event& event) {
  --size_;
  bytes_ -= BytesOf(event);
  if (event.id == recorded_id_) recorded_id_ = 0;
}

void KeyQueues::ForgetWaiting(Queue& queue) {
  for (const Attempt& attempt : queue.waiting) Forget(attempt.event);
  queue.waiting.clear();
}

Failure KeyQueues::FailureOf(const Event& event, int attempts, std::string error) {
  const absl::Duration delay =
      std::min(subscription_.first_retry_delay * std::exp2(std::min(attempts - 1, 62)),
               subscription_.longest_retry_delay);
  Failure failure = {.id = event.id,
                     .attempts = attempts,
                     .delay = delay * std::uniform_real_distribution(0.5, 1.0)(jitter_),
                     .error = std::move(error)};
  if (attempts >= subscription_.max_attempts) {
    failure.kind = subscription_.block_key_when_dead ? Failure::Kind::kBlock : Failure::Kind::kDead;
  }
  return failure;
}

void KeyQueues::Unlist(Queue& queue) {
  const int64_t id = std::exchange(queue.listed_as, 0);
  if (id != 0 && ready_.erase(id) == 0) needs_record_.erase(id);
}

void KeyQueues::Relist(Queue& queue) {
  Unlist(queue);
  if ((queue.is_halted || !open_[queue.lane]) && !queue.waiting.empty() &&
      queue.waiting.front().is_recorded) {
    Withdraw(queue.waiting.front());
  }
  if (queue.job != nullptr || queue.is_halted) return;
  if (queue.waiting.empty()) {
    if (!queue.uses_parked) queues_.erase(queues_.find(queue.name));
  } else if (open_[queue.lane]) {
    const Attempt& first = queue.waiting.front();
    const bool needs_record = (suspect_[queue.lane] || first.is_suspect) && !first.is_recorded;
    queue.listed_as = first.event.id;
    (needs_record ? needs_record_ : ready_).emplace(queue.listed_as, &queue);
  }
}

void KeyQueues::RelistAll() {
  for (auto entry = queues_.begin(); entry != queues_.end();) Relist((entry++)->second);
}

}  // namespace pgbarge::outbox
