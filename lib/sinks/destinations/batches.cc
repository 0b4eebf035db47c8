#include "lib/sinks/destinations/batches.h"

#include <condition_variable>
#include <deque>
#include <thread>

#include "absl/algorithm/container.h"
#include "glog/logging.h"
#include "lib/base/mutex.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/sinks/destinations/address.h"

namespace pgbarge::sinks {
namespace {

class BatchDestination : public Destination {
 public:
  BatchDestination(std::unique_ptr<Transport> transport, const BatchOptions& batches,
                   const DestinationOptions& options, const std::stop_token& stop)
      : transport_(std::move(transport)),
        topic_template_(batches.topic_template),
        max_messages_(batches.max_messages),
        max_bytes_(std::min(batches.max_bytes, options.memory_limit / 4)),
        failures_(options.failures),
        give_up_(absl::Seconds(2), Timeout::After{stop}),
        thread_(std::bind_front(&BatchDestination::Work, this)) {}

  Kind kind() const override { return topic_template_.empty() ? Kind::kBatches : Kind::kBroker; }
  std::string topic_template() const override { return topic_template_; }
  absl::Status Probe() override { return transport_->Probe(); }

  absl::Status Send(const Message& message) override {
    if (IsFull(filling_)) {
      RETURN_IF_ERROR(HandOver());
    }
    filling_.bytes += filling_.messages.emplace_back(message).size();
    ++sent_;
    return absl::OkStatus();
  }

  absl::StatusOr<uint64_t> Flush(absl::Duration patience) override {
    MutexLock lock(mutex_);
    TryHandOver();
    changed_.wait_for(lock, give_up_.token(), absl::ToChronoNanoseconds(patience),
                      [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
                        TryHandOver();
                        return acknowledged_ == sent_ || !error_.ok();
                      });
    // What has arrived before a refused message is confirmed first.
    if (!error_.ok() && acknowledged_ == reported_) return error_;
    return reported_ = acknowledged_;
  }

 private:
  struct Batch {
    std::vector<StoredMessage> messages;
    uint64_t bytes = 0;
  };

  bool IsFull(const Batch& batch) const {
    return batch.messages.size() >= max_messages_ || batch.bytes >= max_bytes_;
  }

  // Adds `filling_` to the batch that waits, unless that is full.
  bool TryHandOver() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (filling_.messages.empty() || IsFull(waiting_)) return filling_.messages.empty();
    if (waiting_.messages.empty()) {
      std::swap(waiting_, filling_);
    } else {
      absl::c_move(filling_.messages, std::back_inserter(waiting_.messages));
      waiting_.bytes += filling_.bytes;
    }
    filling_ = {};
    changed_.notify_all();
    return true;
  }

  absl::Status HandOver() {
    MutexLock lock(mutex_);
    const bool is_done = changed_.wait(
        lock, give_up_.token(),
        [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return !error_.ok() || TryHandOver(); });
    return is_done ? error_ : CheckStop(give_up_.token());
  }

  void Work(const std::stop_token& stop) {
    for (absl::Status status; status.ok();) {
      Batch batch;
      {
        MutexLock lock(mutex_);
        if (!changed_.wait(lock, stop, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
              return !waiting_.messages.empty();
            }))
          return;
        std::swap(batch, waiting_);
        changed_.notify_all();
      }
      status = DeliverAll(batch.messages, stop);
      const MutexLock lock(mutex_);
      error_ = status;
      changed_.notify_all();
    }
  }

  // A batch that is refused as a whole is halved, until it passes or the message at fault is known.
  absl::Status DeliverAll(absl::Span<const StoredMessage> rest, const std::stop_token& stop) {
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(10));
    for (size_t most = max_messages_; !rest.empty();) {
      const auto batch = rest.subspan(0, most);
      const Transport::Outcome outcome = transport_->Deliver(batch, stop);
      const size_t delivered = outcome.status.ok() ? batch.size() : outcome.delivered;
      Acknowledge(delivered);
      rest.remove_prefix(delivered);
      if (delivered > 0) backoff.Reset();
      if (outcome.status.ok()) continue;
      RETURN_IF_ERROR(CheckStop(stop));
      if (failures_ != nullptr) ++*failures_;
      if (absl::IsUnavailable(outcome.status)) {
        const absl::Duration delay = std::max(backoff.Next(), outcome.retry_after);
        LOG(WARNING) << "trying the destination again in " << delay << ": "
                     << outcome.status.message();
        RETURN_IF_ERROR(Sleep(delay, stop));
      } else if (absl::IsInvalidArgument(outcome.status) && !outcome.refused && batch.size() > 1) {
        most = batch.size() / 2;
      } else {
        const StoredMessage& message = batch[outcome.refused.value_or(delivered)];
        return WithCode(Refused(message.label(), message.key(), outcome.status.message(),
                                "Nothing is lost: remove the cause, and start again."),
                        outcome.status.code());
      }
    }
    return absl::OkStatus();
  }

  void Acknowledge(size_t count) {
    const MutexLock lock(mutex_);
    acknowledged_ += count;
    changed_.notify_all();
  }

  const std::unique_ptr<Transport> transport_;
  const std::string topic_template_;
  const uint64_t max_messages_;
  const uint64_t max_bytes_;
  std::atomic<uint64_t>* const failures_;
  const Timeout give_up_;
  // These three are the caller's.
  Batch filling_;
  uint64_t sent_ = 0;
  uint64_t reported_ = 0;

  Mutex mutex_;
  std::condition_variable_any changed_;
  Batch waiting_ ABSL_GUARDED_BY(mutex_);
  uint64_t acknowledged_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace

StoredMessage::StoredMessage(const Message& message)
    : headers_(message.headers.begin(), message.headers.end()), is_barrier_(message.is_barrier) {
  const std::array parts = {message.topic, message.key, message.id, message.label, message.value};
  for (size_t i = 0; i < parts.size(); ++i) starts_[i + 1] = starts_[i] + parts[i].size() + 1;
  bytes_.resize(starts_.back());
  for (size_t i = 0; i < parts.size(); ++i) parts[i].copy(&bytes_[starts_[i]], parts[i].size());
}

std::unique_ptr<Destination> SendInBatches(std::unique_ptr<Transport> transport,
                                           const BatchOptions& batches,
                                           const DestinationOptions& options,
                                           const std::stop_token& stop) {
  return std::make_unique<BatchDestination>(std::move(transport), batches, options, stop);
}

}  // namespace pgbarge::sinks
