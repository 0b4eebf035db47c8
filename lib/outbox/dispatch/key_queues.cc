#include "lib/outbox/dispatch/key_queues.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/base/wait.h"

namespace pgbarge::outbox {
namespace {

constexpr const char* kCrashed = "the process ended while it was handling this event";

// As the statement in ParkedCall() has it.
std::string StrandName(const Event& event) {
  return event.key.empty() ? absl::StrCat("i", event.id) : absl::StrCat("k", event.key);
}

size_t BytesOf(const Event& event) {
  constexpr size_t kPerEvent = 512;
  constexpr size_t kPerHeader = 128;
  size_t bytes = kPerEvent + event.topic.size() + 3 * event.key.size() + event.payload.size();
  for (const auto& [name, value] : event.headers) bytes += kPerHeader + name.size() + value.size();
  return bytes;
}

// Whether the strand's job, unless it is abandoned, has an event of it that is or is not parked.
bool IsRunning(const Strands::Strand& strand, bool parked) {
  return strand.job != nullptr && !strand.job->is_abandoned &&
         std::any_of(strand.job->tickets.begin(), strand.job->tickets.end(),
                     [&](const Strands::Job::Ticket& ticket) {
                       return ticket.strand == &strand && ticket.is_parked == parked;
                     });
}

// Within a strand, parked events come first.
bool HoldsParked(const Strands::Strand& strand) {
  return (!strand.waiting.empty() && strand.waiting.front().delivery.is_parked) ||
         IsRunning(strand, true);
}

bool HoldsUnparked(const Strands::Strand& strand) {
  return strand.waiting.empty() ? IsRunning(strand, false)
                                : !strand.waiting.back().delivery.is_parked;
}

}  // namespace

Strands::Strands(const Subscription& subscription)
    : subscription_(subscription), jitter_(std::random_device()()) {}

void Strands::Add(std::vector<Delivery> deliveries) {
  std::string last_parked;
  for (Delivery& delivery : deliveries) {
    if (delivery.is_parked) {
      const std::string name = StrandName(delivery.event);
      AddParked(std::move(delivery), name != std::exchange(last_parked, name));
    } else {
      AddFromLog(std::move(delivery));
    }
  }
}

Strands::Strand& Strands::FindOrAdd(std::string name, int lane) {
  const auto [entry, is_new] = strands_.try_emplace(std::move(name));
  if (is_new) entry->second = {.name = entry->first, .lane = lane};
  return entry->second;
}

void Strands::AddFromLog(Delivery delivery) {
  Strand& strand = FindOrAdd(StrandName(delivery.event), delivery.lane);
  const bool is_behind = delivery.has_parked_company && !strand.is_whole;
  if (is_behind && !HoldsUnparked(strand)) {
    changes_.parked.push_back(delivery.event.id);
  } else {
    // A redrive has parked an event ahead of those in hand.
    if (is_behind) Halt(strand);
    ++size_;
    bytes_ += BytesOf(delivery.event);
    strand.waiting.push_back({std::move(delivery)});
  }
  Review(strand);
}

void Strands::AddParked(Delivery delivery, bool is_first) {
  Strand& strand = FindOrAdd(StrandName(delivery.event), delivery.lane);
  const Event& event = delivery.event;
  if (is_first && (!strand.waiting.empty() || strand.job != nullptr)) {
    Halt(strand);  // Likewise a redrive.
  } else if (is_first && delivery.is_suspect && event.attempt > subscription_.max_attempts) {
    changes_.failures.push_back(FailureOf(event, event.attempt - 1, kCrashed));
    Halt(strand);
  } else if (!strand.is_halted) {
    UseParked(strand);
    strand.is_whole = !delivery.has_parked_company;
    ++size_;
    bytes_ += BytesOf(event);
    strand.waiting.push_back({std::move(delivery)});
  }
  Review(strand);
}

std::vector<std::string> Strands::BusyNames() const {
  std::vector<std::string> names;
  names.reserve(troubled_.size());
  for (const Strand* strand : troubled_) names.push_back(strand->name);
  return names;
}

void Strands::SetLanes(Lanes open, Lanes suspect) {
  if (open == open_ && suspect == suspect_) return;
  open_ = open;
  suspect_ = suspect;
  ReviewAll();
}

void Strands::Drop(Lanes lanes) {
  for (auto& [name, strand] : strands_) {
    if (!lanes[strand.lane]) continue;
    ForgetWaiting(strand);
    strand.is_halted = strand.uses_parked = strand.is_whole = false;
    troubled_.erase(&strand);
  }
  ReviewAll();
}

void Strands::Clear() {
  Drop(Lanes().set());
  open_ = suspect_ = {};
  changes_ = {};
  must_save_ = has_ended_ = false;
  recorded_ = nullptr;
}

void Strands::Start(Job& job, size_t most_events) {
  while (!ready_.empty() && job.events.size() < most_events) {
    Strand& strand = *ready_.begin()->second;
    Waiting& first = strand.waiting.front();
    const bool is_alone = first.runs_alone || first.is_cleared;
    if (is_alone && !job.events.empty()) break;
    Unlist(strand);
    strand.job = &job;
    job.tickets.push_back({&strand, first.delivery.is_parked, first.delivery.is_suspect,
                           first.runs_alone, first.is_cleared});
    job.events.push_back(std::move(first.delivery.event));
    strand.waiting.pop_front();
    if (is_alone) break;
    // Its next event may join this job, in its turn.
    if (most_events > 1 && !strand.waiting.empty() && !strand.waiting.front().delivery.is_suspect) {
      strand.listed_as = strand.waiting.front().delivery.event.id;
      ready_.emplace(strand.listed_as, &strand);
    }
  }
  for (const Job::Ticket& ticket : job.tickets) Unlist(*ticket.strand);
}

void Strands::Succeed(const Job& job) {
  for (size_t i = 0; i < job.events.size(); ++i) {
    changes_.handled.push_back(job.events[i].id);
    if (job.tickets[i].is_parked) changes_.unparked.push_back(job.events[i].id);
    Forget(job.events[i]);
  }
}

void Strands::Fail(const Job& job, const std::string& error) {
  PutBack(job);
  if (job.events.size() > 1) return;
  changes_.failures.push_back(FailureOf(job.events[0], job.events[0].attempt, error));
  Halt(*job.tickets[0].strand);
}

void Strands::PutBack(const Job& job) {
  for (size_t i = job.events.size(); i-- > 0;) {
    const Job::Ticket& ticket = job.tickets[i];
    ticket.strand->waiting.push_front(
        {.delivery = {job.events[i], ticket.strand->lane, ticket.is_parked, ticket.is_suspect},
         .runs_alone = ticket.runs_alone || job.events.size() > 1});
    if (ticket.is_cleared) Withdraw(ticket.strand->waiting.front());
  }
}

void Strands::End(Job& job) {
  has_ended_ = true;
  // Each strand once, as a review may remove it.
  std::erase_if(job.tickets, [](const Job::Ticket& ticket) {
    return std::exchange(ticket.strand->job, nullptr) == nullptr;
  });
  for (const Job::Ticket& ticket : job.tickets) {
    Strand& strand = *ticket.strand;
    // Its next parked events can be loaded only after a checkpoint.
    must_save_ |= strand.uses_parked && !strand.is_whole && strand.waiting.empty();
    Review(strand);
  }
  job.tickets.clear();
  job.events.clear();
}

void Strands::Evict(const Job& job) {
  for (const Job::Ticket& ticket : job.tickets) {
    if (!ticket.strand->waiting.empty()) Halt(*ticket.strand);
  }
}

void Strands::Halt(Strand& strand) {
  strand.is_halted = must_save_ = true;
  troubled_.insert(&strand);
}

void Strands::UseParked(Strand& strand) {
  strand.uses_parked = true;
  troubled_.insert(&strand);
}

void Strands::Park(Strand& strand) {
  if (strand.job != nullptr && !strand.job->is_abandoned) {
    for (size_t i = 0; i < strand.job->tickets.size(); ++i) {
      Job::Ticket& ticket = strand.job->tickets[i];
      if (ticket.strand == &strand && !std::exchange(ticket.is_parked, true)) {
        changes_.parked.push_back(strand.job->events[i].id);
      }
    }
  }
  for (const Waiting& waiting : strand.waiting) {
    if (!waiting.delivery.is_parked) changes_.parked.push_back(waiting.delivery.event.id);
  }
  ForgetWaiting(strand);
  strand.is_halted = strand.is_whole = false;
  strand.uses_parked = true;
}

Changes Strands::TakeChanges() {
  for (Strand* strand : std::exchange(troubled_, {})) {
    if (strand->is_halted) Park(*strand);
    // It must not be loaded again while an abandoned job occupies it, either.
    if (HoldsParked(*strand) || (strand->job != nullptr && strand->job->is_abandoned)) {
      troubled_.insert(strand);
    } else {
      strand->uses_parked = strand->is_whole = false;
    }
    Review(*strand);
  }
  must_save_ = has_ended_ = false;
  return std::exchange(changes_, {});
}

void Strands::RecordTrial(Changes& changes) {
  recorded_ = untried_.begin()->second;
  Delivery& first = recorded_->waiting.front().delivery;
  if (!std::exchange(first.is_parked, true)) changes.parked.push_back(first.event.id);
  if (!recorded_->uses_parked) recorded_->is_whole = true;
  UseParked(*recorded_);
  changes.failures.push_back(FailureOf(first.event, first.event.attempt, kCrashed));
  changes.failures.back().fate = Failure::XidStatus::kSuspect;
}

void Strands::Withdraw(Waiting& waiting) {
  waiting.is_cleared = false;
  const Event& event = waiting.delivery.event;
  if (event.id == on_trial_) on_trial_ = 0;
  const bool is_suspect = waiting.delivery.is_suspect;
  changes_.failures.push_back(
      {.id = event.id,
       .fate = is_suspect ? Failure::XidStatus::kSuspect : Failure::XidStatus::kWithdrawn,
       .attempts = event.attempt - 1,
       .error = is_suspect ? kCrashed : ""});
}

void Strands::BeginTrial() {
  if (recorded_ == nullptr) return;
  Strand& strand = *std::exchange(recorded_, nullptr);
  Waiting& first = strand.waiting.front();
  first.is_cleared = true;
  on_trial_ = first.delivery.event.id;
  // An event that is merely in a suspect lane, and slow, must not hold up all others. A crash that
  // overlaps it costs it one attempt, and makes it a suspect, whose trials overlap nothing.
  trial_over_ =
      first.delivery.is_suspect ? absl::InfiniteFuture() : MonotonicNow() + absl::Seconds(1);
  Review(strand);
}

bool Strands::IsTrialOn(absl::Time now) const { return on_trial_ != 0 && now < trial_over_; }

void Strands::Forget(const Event& event) {
  --size_;
  bytes_ -= BytesOf(event);
  if (event.id == on_trial_) on_trial_ = 0;
}

void Strands::ForgetWaiting(Strand& strand) {
  for (const Waiting& waiting : strand.waiting) Forget(waiting.delivery.event);
  strand.waiting.clear();
}

Failure Strands::FailureOf(const Event& event, int attempts, std::string error) {
  const absl::Duration delay =
      std::min(subscription_.first_retry_delay * std::exp2(std::min(attempts - 1, 62)),
               subscription_.longest_retry_delay);
  Failure failure = {.id = event.id,
                     .attempts = attempts,
                     .delay = delay * std::uniform_real_distribution(0.5, 1.0)(jitter_),
                     .error = std::move(error)};
  if (attempts >= subscription_.max_attempts) {
    failure.fate =
        subscription_.block_key_when_dead ? Failure::XidStatus::kBlock : Failure::XidStatus::kDead;
  }
  return failure;
}

void Strands::Unlist(Strand& strand) {
  const int64_t id = std::exchange(strand.listed_as, 0);
  if (id != 0 && ready_.erase(id) == 0) untried_.erase(id);
}

void Strands::Review(Strand& strand) {
  Unlist(strand);
  if ((strand.is_halted || !open_[strand.lane]) && !strand.waiting.empty() &&
      strand.waiting.front().is_cleared) {
    Withdraw(strand.waiting.front());
  }
  if (strand.job != nullptr || strand.is_halted) return;
  if (strand.waiting.empty()) {
    if (!strand.uses_parked) strands_.erase(strands_.find(strand.name));
  } else if (open_[strand.lane]) {
    const Waiting& first = strand.waiting.front();
    const bool needs_trial =
        (suspect_[strand.lane] || first.delivery.is_suspect) && !first.is_cleared;
    strand.listed_as = first.delivery.event.id;
    (needs_trial ? untried_ : ready_).emplace(strand.listed_as, &strand);
  }
}

void Strands::ReviewAll() {
  for (auto entry = strands_.begin(); entry != strands_.end();) Review((entry++)->second);
}

}  // namespace pgbarge::outbox
