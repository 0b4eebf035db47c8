#include "cmd/pgbarge/outbox/relay.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cmd/pgbarge/outbox/json.h"
#include "lib/base/mutex.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/sinks/destinations/address.h"
#include "lib/sinks/destinations/destination.h"

namespace pgbarge::cli {
namespace {

class Relay {
 public:
  Relay(const sinks::SinkOptions& sink, const std::string& subscription)
      : state_(*sink.state),
        options_{.url = sink.to,
                 .settings = sink.to_options,
                 .default_topic = "{topic}",
                 .name = subscription,
                 .rotate_size = sink.rotate_size,
                 .rotate_now = &state_.rotate,
                 .failures = &state_.failures} {}

  // It is stopped at an error that is no event's fault.
  const std::stop_source& end() const { return end_; }
  absl::Status error() const {
    const MutexLock lock(report_mutex_);
    return error_;
  }
  // For how long the destination has acknowledged nothing, if attempts to reach it have failed.
  absl::Duration outage() const {
    const MutexLock lock(report_mutex_);
    return wait_ && state_.failures > wait_->failures ? MonotonicNow() - wait_->since
                                                      : absl::ZeroDuration();
  }

  absl::Status Start() {
    const MutexLock lock(mutex_);
    RETURN_IF_ERROR(Annotate(Open(), "--to"));
    return destination_->Probe();
  }

  absl::Status Handle(absl::Span<const outbox::Event> events, const std::stop_token& give_up) {
    // A call that was abandoned with a lease may still be running.
    const MutexLock lock(mutex_);
    absl::Status status = Deliver(events, give_up);
    SetWaiting(false);
    const bool goes_on = status.ok() || (absl::IsCancelled(status) && !end_.stop_requested());
    if (!goes_on || close_.stop_requested()) destination_.reset();
    if (goes_on) return status;
    // If it refuses all events, as after a wrong password, that is an outage.
    if (absl::IsInvalidArgument(status)) return WithCode(status, absl::StatusCode::kAborted);
    if (!absl::IsCancelled(status)) {
      const MutexLock report_lock(report_mutex_);
      error_.Update(status);
    }
    end_.request_stop();
    return status;
  }

 private:
  struct Wait {
    absl::Time since;
    uint64_t failures;  // The count at that time.
  };

  void SetWaiting(bool is_waiting) {
    const MutexLock lock(report_mutex_);
    wait_ = is_waiting ? std::optional(Wait{MonotonicNow(), state_.failures}) : std::nullopt;
  }

  absl::Status Open() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    close_ = {};
    ASSIGN_OR_RETURN(destination_, sinks::OpenDestination(options_, close_.get_token()));
    sent_ = 0;
    if (destination_->kind() != sinks::Destination::Kind::kBroker) return absl::OkStatus();
    return sinks::CheckTopicTemplate(destination_->topic_template(), {"{topic}", "{subscription}"});
  }

  absl::Status Deliver(absl::Span<const outbox::Event> events, const std::stop_token& give_up)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (give_up.stop_requested()) return absl::CancelledError();
    if (destination_ == nullptr) {
      RETURN_IF_ERROR(Open());
    }
    // Another process may take over the events that are given up, so the destination must not go on
    // trying them. A file is this process's alone, and closing it could tear a line.
    const bool is_shared = destination_->kind() != sinks::Destination::Kind::kFile;
    const auto close = [source = close_] { source.request_stop(); };
    const std::stop_callback at_end(end_.get_token(), close);
    const std::stop_callback at_give_up(is_shared ? give_up : std::stop_token(), close);
    SetWaiting(true);
    RETURN_IF_ERROR(destination_->AllowRotation());
    uint64_t before = sent_;
    for (const outbox::Event& event : events) RETURN_IF_ERROR(Send(event));
    while (!give_up.stop_requested()) {
      ASSIGN_OR_RETURN(const uint64_t acknowledged, destination_->Flush(absl::Milliseconds(100)));
      if (acknowledged == sent_) return absl::OkStatus();
      if (std::exchange(before, acknowledged) < acknowledged) SetWaiting(true);
    }
    // The request may not have run its callbacks yet.
    if (is_shared) close();
    return absl::CancelledError();
  }

  absl::Status Send(const outbox::Event& event) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ++sent_;
    const std::string label = absl::StrCat("event ", event.id);
    // The time keeps the events of two outboxes apart.
    const std::string id = absl::StrCat(sinks::EscapeTopicPart(options_.name), "-", event.id, "-",
                                        absl::ToUnixMicros(event.published));
    if (destination_->kind() != sinks::Destination::Kind::kBroker)
      return destination_->Send(
          {.value = JsonLine(event), .key = event.key, .label = label, .id = id});
    const std::string topic =
        absl::StrReplaceAll(destination_->topic_template(),
                            {{"{topic}", sinks::EscapeTopicPart(event.topic, ".-")},
                             {"{subscription}", sinks::EscapeTopicPart(options_.name, ".-")}});
    std::vector<sinks::Header> headers = {{"pgbarge-event-id", absl::StrCat(event.id)}};
    headers.insert(headers.end(), event.headers.begin(), event.headers.end());
    return destination_->Send({.value = event.payload,
                               .key = event.key,
                               .label = label,
                               .id = id,
                               .topic = topic,
                               .headers = headers});
  }

  sinks::SinkState& state_;
  const sinks::DestinationOptions options_;
  const std::stop_source end_;
  Mutex mutex_;
  std::unique_ptr<sinks::Destination> destination_ ABSL_GUARDED_BY(mutex_);
  std::stop_source close_ ABSL_GUARDED_BY(mutex_);  // That of `destination_`.
  uint64_t sent_ ABSL_GUARDED_BY(mutex_) = 0;
  mutable Mutex report_mutex_;
  absl::Status error_ ABSL_GUARDED_BY(report_mutex_);
  std::optional<Wait> wait_ ABSL_GUARDED_BY(report_mutex_);  // For the next acknowledgement.
};

}  // namespace

absl::Status DispatchTo(const outbox::DispatcherOptions& options, outbox::Subscription subscription,
                        const sinks::SinkOptions& sink, const std::stop_token& stop) {
  // A call that is blocked can outlast this function.
  const auto relay = std::make_shared<Relay>(sink, subscription.name);
  const std::stop_callback forward(stop, [&] { relay->end().request_stop(); });
  RETURN_IF_ERROR(relay->Start());
  // A slow destination is not the events' fault.
  subscription.concurrency = 1;
  subscription.batch_size = 1000;
  subscription.handler_timeout = absl::InfiniteDuration();
  subscription.handler = [relay](absl::Span<const outbox::Event> events,
                                 const std::stop_token& give_up) {
    return relay->Handle(events, give_up);
  };
  subscription.handler_outage = [relay] { return relay->outage(); };
  absl::Status status = outbox::Dispatch(options, {subscription}, relay->end().get_token());
  RETURN_IF_ERROR(WithDetail(relay->error(), "The events that it has not taken will come again."));
  if (absl::IsDeadlineExceeded(status))
    return absl::CancelledError("stopped while the destination was full");
  return status;
}

}  // namespace pgbarge::cli
