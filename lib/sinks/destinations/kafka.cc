// The destination that produces to Kafka. librdkafka keeps the messages, tries again and keeps
// their order, so this only counts its delivery reports.
#include <deque>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/sinks/destinations/kinds.h"
#include "librdkafka/rdkafka.h"

namespace pgbarge::sinks {
namespace {

using KafkaConfiguration = std::unique_ptr<rd_kafka_conf_t, decltype(&rd_kafka_conf_destroy)>;
using Properties = std::map<std::string, std::string>;

constexpr int kPollMs = 50;
constexpr int kDebugLevel = 7;  // As in syslog. Only the property "debug" turns it on.
constexpr const char* kSizeHint =
    "If it is too large, raise the topic's max.message.bytes and the setting message.max.bytes. "
    "Nothing is lost: remove the cause, and start again.";

class KafkaDestination : public Destination {
 public:
  KafkaDestination(const BrokerAddress& address, bool tombstones, const DestinationOptions& options,
                   const std::stop_token& stop)
      : hosts_(address.hosts),
        topic_template_(address.topic),
        tombstones_(tombstones),
        failures_(options.failures),
        give_up_(absl::Seconds(2), Timeout::After{stop}) {}
  KafkaDestination(const KafkaDestination&) = delete;
  KafkaDestination& operator=(const KafkaDestination&) = delete;

  ~KafkaDestination() override {
    if (producer_ == nullptr) return;
    rd_kafka_purge(producer_, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT |
                                  RD_KAFKA_PURGE_F_NON_BLOCKING);
    rd_kafka_poll(producer_, 0);
    for (const auto& [name, topic] : topics_) rd_kafka_topic_destroy(topic);
    rd_kafka_destroy(producer_);
  }

  absl::Status Set(const Properties& properties) {
    std::array<char, 512> problem = {};
    for (const auto& [name, value] : properties) {
      // librdkafka's own message would quote the value.
      const rd_kafka_conf_res_t result = rd_kafka_conf_set(
          configuration_.get(), name.c_str(), value.c_str(), problem.data(), problem.size());
      if (result == RD_KAFKA_CONF_OK) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(result == RD_KAFKA_CONF_UNKNOWN ? "librdkafka has no property "
                                                       : "librdkafka does not take that value for ",
                       name));
    }
    return absl::OkStatus();
  }

  absl::Status Start() {
    std::array<char, 512> problem = {};
    rd_kafka_conf_set_opaque(configuration_.get(), this);
    rd_kafka_conf_set_dr_msg_cb(
        configuration_.get(),
        [](rd_kafka_t* /*producer*/, const rd_kafka_message_t* report, void* self) {
          static_cast<KafkaDestination*>(self)->OnReport(*report);
        });
    rd_kafka_conf_set_error_cb(configuration_.get(), [](rd_kafka_t* /*producer*/, int code,
                                                        const char* reason, void* self) {
      static_cast<KafkaDestination*>(self)->OnError(code, reason);
    });
    rd_kafka_conf_set_log_cb(configuration_.get(), [](const rd_kafka_t* /*producer*/, int level,
                                                      const char* /*facility*/, const char* text) {
      LOG_IF(INFO, level == kDebugLevel) << "Kafka: " << text;
    });
    rd_kafka_conf_t* const configuration = rd_kafka_conf_dup(configuration_.get());
    producer_ = rd_kafka_new(RD_KAFKA_PRODUCER, configuration, problem.data(), problem.size());
    if (producer_ != nullptr) return absl::OkStatus();
    rd_kafka_conf_destroy(configuration);
    return absl::InvalidArgumentError(absl::StrCat("librdkafka says: ", problem.data()));
  }

  Kind kind() const override { return Kind::kBroker; }
  std::string topic_template() const override { return topic_template_; }
  bool wants_tombstones() const override { return tombstones_; }

  absl::Status Probe() override {
    constexpr int kProbeMs = 5000;
    const rd_kafka_metadata_t* metadata = nullptr;
    const rd_kafka_resp_err_t code = rd_kafka_metadata(producer_, 0, nullptr, &metadata, kProbeMs);
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR) {
      rd_kafka_metadata_destroy(metadata);
      return absl::OkStatus();
    }
    rd_kafka_poll(producer_, 0);
    RETURN_IF_ERROR(error_);
    return absl::UnavailableError(
        absl::StrFormat("could not reach Kafka at %s: %s", hosts_,
                        last_trouble_.empty() ? rd_kafka_err2str(code) : last_trouble_));
  }

  absl::Status Send(const Message& message) override {
    if (labels_.empty() || labels_.back().second != message.label)
      labels_.emplace_back(sent(), message.label);
    while (true) {
      RETURN_IF_ERROR(error_);
      const rd_kafka_resp_err_t code = Produce(message);
      if (code == RD_KAFKA_RESP_ERR_NO_ERROR) break;
      if (code == RD_KAFKA_RESP_ERR__FATAL) return WaitForCause();
      if (code != RD_KAFKA_RESP_ERR__QUEUE_FULL || is_reported_.empty()) {
        return Refused(message.label, message.key,
                       absl::StrFormat("%s (topic %s, %d bytes)", rd_kafka_err2str(code),
                                       message.topic, message.value.size()),
                       kSizeHint);
      }
      RETURN_IF_ERROR(CheckStop(give_up_.token()));
      rd_kafka_poll(producer_, kPollMs);
    }
    is_reported_.push_back(false);
    constexpr uint64_t kMessagesPerPoll = 1024;
    if (sent() % kMessagesPerPoll == 0) rd_kafka_poll(producer_, 0);
    return absl::OkStatus();
  }

  absl::StatusOr<uint64_t> Flush(absl::Duration patience) override {
    rd_kafka_poll(producer_, 0);
    if (patience > absl::ZeroDuration())
      rd_kafka_flush(producer_, static_cast<int>(absl::ToInt64Milliseconds(patience)));
    if (is_fatal_) return WaitForCause();
    RETURN_IF_ERROR(error_);
    return acknowledged_;
  }

 private:
  uint64_t sent() const { return acknowledged_ + is_reported_.size(); }

  rd_kafka_resp_err_t Produce(const Message& message) {
    rd_kafka_topic_t*& topic = topics_[message.topic];
    if (topic == nullptr)
      topic = rd_kafka_topic_new(producer_, std::string(message.topic).c_str(), nullptr);
    if (topic == nullptr) {
      topics_.erase(message.topic);
      return rd_kafka_last_error();
    }
    rd_kafka_headers_t* const headers = rd_kafka_headers_new(1 + message.headers.size());
    rd_kafka_header_add(headers, "pgbarge.id", -1, message.id.data(), std::ssize(message.id));
    for (const auto& [name, value] : message.headers)
      rd_kafka_header_add(headers, name.data(), std::ssize(name), value.data(), std::ssize(value));
    // An empty value must not read as a tombstone.
    const char* const value = message.is_tombstone    ? nullptr
                              : message.value.empty() ? ""
                                                      : message.value.data();
    const std::array<rd_kafka_vu_t, 6> parts = {
        {{RD_KAFKA_VTYPE_RKT, {.rkt = topic}},
         {RD_KAFKA_VTYPE_MSGFLAGS, {.i = RD_KAFKA_MSG_F_COPY}},
         {RD_KAFKA_VTYPE_KEY,
          {.mem = {message.key.empty() ? nullptr : const_cast<char*>(message.key.data()),
                   message.key.size()}}},
         {RD_KAFKA_VTYPE_VALUE, {.mem = {const_cast<char*>(value), message.value.size()}}},
         // NOLINTNEXTLINE(performance-no-int-to-ptr): the pointer only carries the number.
         {RD_KAFKA_VTYPE_OPAQUE, {.ptr = reinterpret_cast<void*>(sent())}},
         {RD_KAFKA_VTYPE_HEADERS, {.headers = headers}}}};
    rd_kafka_error_t* const error = rd_kafka_produceva(producer_, parts.data(), parts.size());
    if (error == nullptr) return RD_KAFKA_RESP_ERR_NO_ERROR;
    const rd_kafka_resp_err_t code = rd_kafka_error_code(error);
    rd_kafka_error_destroy(error);
    rd_kafka_headers_destroy(headers);
    return code;
  }

  void OnReport(const rd_kafka_message_t& report) {
    const auto number = reinterpret_cast<uint64_t>(report._private);
    if (report.err == RD_KAFKA_RESP_ERR_NO_ERROR) {
      is_reported_[number - acknowledged_] = true;
      for (; !is_reported_.empty() && is_reported_.front(); is_reported_.pop_front())
        ++acknowledged_;
      while (labels_.size() > 1 && labels_[1].first <= acknowledged_) labels_.pop_front();
      return;
    }
    // A broker refuses a batch as a whole, and its largest message is the likeliest cause.
    const bool is_purged = report.err == RD_KAFKA_RESP_ERR__PURGE_QUEUE ||
                           report.err == RD_KAFKA_RESP_ERR__PURGE_INFLIGHT;
    if (is_purged || (!error_.ok() && (report.err != RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ||
                                       report.len <= refused_bytes_)))
      return;
    refused_bytes_ = report.len;
    const auto label = std::prev(absl::c_upper_bound(
        labels_, number, [](uint64_t wanted, const auto& entry) { return wanted < entry.first; }));
    error_ = Refused(label->second, {static_cast<const char*>(report.key), report.key_len},
                     absl::StrFormat("%s (topic %s, %d bytes)", rd_kafka_err2str(report.err),
                                     rd_kafka_topic_name(report.rkt), report.len),
                     kSizeHint);
  }

  void OnError(int code, const char* reason) {
    is_fatal_ |= code == RD_KAFKA_RESP_ERR__FATAL;
    if (failures_ != nullptr) ++*failures_;
    if (code == RD_KAFKA_RESP_ERR__AUTHENTICATION && acknowledged_ == 0) {
      error_.Update(Refusal(absl::StrCat("Kafka does not let pgbarge in: ", reason),
                            "Check the credentials."));
    }
    if (code != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) last_trouble_ = reason;
    if (is_fatal_ || MonotonicNow() < next_warning_) return;
    next_warning_ = MonotonicNow() + absl::Seconds(10);
    LOG(WARNING) << "trying Kafka again: " << reason;
  }

  // After a fatal error, the report of the message that has caused it may still be on its way.
  absl::Status WaitForCause() {
    for (int i = 0; i < 10 && error_.ok(); ++i) rd_kafka_poll(producer_, kPollMs);
    rd_kafka_poll(producer_, 0);
    RETURN_IF_ERROR(error_);
    std::array<char, 512> reason = {};
    rd_kafka_fatal_error(producer_, reason.data(), reason.size());
    return Refusal(
        absl::StrCat("Kafka's producer cannot keep the messages' order: ", reason.data()),
        "Nothing is lost: start again.");
  }

  const std::string hosts_;
  const std::string topic_template_;
  const bool tombstones_;
  std::atomic<uint64_t>* const failures_;
  const Timeout give_up_;
  KafkaConfiguration configuration_ = {rd_kafka_conf_new(), &rd_kafka_conf_destroy};
  rd_kafka_t* producer_ = nullptr;
  absl::flat_hash_map<std::string, rd_kafka_topic_t*> topics_;

  uint64_t acknowledged_ = 0;
  std::deque<bool> is_reported_;  // For each message from the first that is not acknowledged.
  std::deque<std::pair<uint64_t, std::string>>
      labels_;  // Each with the number of its first message.
  absl::Status error_;
  size_t refused_bytes_ = 0;
  bool is_fatal_ = false;
  std::string last_trouble_;
  absl::Time next_warning_ = absl::InfinitePast();
};

// Keys go to the partitions that Java's clients would choose. Messages without one go to a single
// partition, and so stay in order too.
Properties DefaultProperties(const BrokerAddress& address, const DestinationOptions& options,
                             bool is_idempotent) {
  Properties properties = {
      {"bootstrap.servers", address.hosts},
      {"client.id", "pgbarge"},
      {"partitioner", "murmur2"},
      {"message.timeout.ms", "0"},
      {"retries", "2147483647"},
      {"compression.codec", "lz4"},
      {"queue.buffering.max.kbytes",
       absl::StrCat(std::clamp<uint64_t>(options.memory_limit / 2048, 1024, 1 << 20))},
      {"queue.buffering.max.messages",
       absl::StrCat(std::clamp<uint64_t>(options.memory_limit / 1024, 1000, 100'000))},
      {"enable.idempotence", is_idempotent ? "true" : "false"}};
  properties.insert(is_idempotent ? Properties::value_type("enable.gapless.guarantee", "true")
                                  : Properties::value_type("max.in.flight", "1"));
  if (!address.user.empty()) {
    properties.insert({{"security.protocol", "SASL_SSL"},
                       {"sasl.mechanisms", "PLAIN"},
                       {"sasl.username", address.user},
                       {"sasl.password", address.password}});
  }
  return properties;
}

}  // namespace

Opened OpenKafka(const DestinationOptions& options, Settings& settings,
                 const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const BrokerAddress address,
                   BrokerAddress::Parse(options.url, options.default_topic, settings));
  ASSIGN_OR_RETURN(const bool tombstones, settings.TakeBool("tombstones", true));
  ASSIGN_OR_RETURN(const bool is_idempotent, settings.TakeBool("enable.idempotence", true));
  const Properties given = settings.TakeRest();
  for (const auto& [name, value] : given) {
    if (name == "delivery.report.only.error" || name == "transactional.id" ||
        (name.ends_with("acks") && value == "0")) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "with property %s, pgbarge could not tell what has arrived; leave it out", name));
    }
  }
  auto kafka = std::make_unique<KafkaDestination>(address, tombstones, options, stop);
  Properties defaults = DefaultProperties(address, options, is_idempotent);
  // The queue must have room for the largest message.
  if (uint64_t bytes = 0; given.contains("message.max.bytes") &&
                          absl::SimpleAtoi(given.at("message.max.bytes"), &bytes)) {
    defaults["queue.buffering.max.kbytes"] =
        absl::StrCat(std::max(bytes / 1024 + 1, options.memory_limit / 2048));
  }
  // A property may have two names, so the user's are set after the defaults.
  RETURN_IF_ERROR(kafka->Set(defaults));
  RETURN_IF_ERROR(kafka->Set(given));
  RETURN_IF_ERROR(kafka->Start());
  return kafka;
}

}  // namespace pgbarge::sinks
