// The destination that publishes to NATS JetStream.
//
// JetStream stores or rejects each message by itself, and drops a repeated ID. A message that had
// overtaken a rejected one of its key would thus stay ahead of it for good. So each waits for the
// acknowledgement of the one before it with the same key, while those of other keys are in flight.
#include "nats/nats.h"

#include <charconv>
#include <cstring>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/sinks/destinations/batches.h"
#include "lib/sinks/destinations/kinds.h"
#include "lib/sinks/destinations/nats_repeats.h"
#include "nlohmann/json.hpp"

namespace pgbarge::sinks {
namespace {

constexpr absl::Duration kAckTimeout = absl::Seconds(10);
constexpr int64_t kRequestTimeoutMs = 5000;

template <typename T, void (*Destroy)(T*)>
struct NatsDeleter {
  void operator()(T* object) const { Destroy(object); }
};
using NatsOptions = std::unique_ptr<natsOptions, NatsDeleter<natsOptions, natsOptions_Destroy>>;
using NatsMessage = std::unique_ptr<natsMsg, NatsDeleter<natsMsg, natsMsg_Destroy>>;

absl::string_view DataOf(const NatsMessage& message) {
  return {natsMsg_GetData(message.get()),
          static_cast<size_t>(natsMsg_GetDataLength(message.get()))};
}

// JetStream gives its errors HTTP's codes. With 503 it is full, or has no leader now.
absl::Status StatusOfAnswer(absl::string_view answer) {
  if (absl::StartsWith(answer, R"({"stream":)")) return absl::OkStatus();
  const nlohmann::json json =
      nlohmann::json::parse(answer.begin(), answer.end(), nullptr, /*allow_exceptions=*/false);
  if (!json.is_object())
    return absl::UnavailableError("something other than JetStream has answered");
  const nlohmann::json error = json.value("error", nlohmann::json());
  if (!error.is_object()) {
    return json.contains("stream") || json.contains("type")
               ? absl::OkStatus()
               : absl::UnavailableError("something other than JetStream has answered");
  }
  const std::string text = "JetStream says: " + error.value("description", "");
  return error.value("code", 0) / 100 == 4 ? absl::InvalidArgumentError(text)
                                           : absl::UnavailableError(text);
}

// Parsing each acknowledgement as JSON would be the larger part of sending a message.
uint64_t SequenceOf(absl::string_view acknowledgement) {
  constexpr absl::string_view kName = R"("seq":)";
  const size_t place = acknowledgement.find(kName);
  uint64_t sequence = 0;
  if (place != absl::string_view::npos)
    std::from_chars(acknowledgement.begin() + place + kName.size(), acknowledgement.end(),
                    sequence);
  return sequence;
}

class NatsTransport : public Transport {
 public:
  // `fixed_start` is the whole words before the first placeholder of the subjects' template.
  NatsTransport(NatsOptions options, std::string hosts, std::string fixed_start)
      : options_(std::move(options)),
        hosts_(std::move(hosts)),
        fixed_start_(std::move(fixed_start)) {}

  absl::Status Probe() override {
    RETURN_IF_ERROR(Connect());
    absl::Status status = HasStream(">").status();
    connection_.reset();
    return status;
  }

  Outcome Deliver(absl::Span<const StoredMessage> batch, const std::stop_token& stop) override {
    Flight flight = {.batch = batch, .is_acknowledged = std::vector<bool>(batch.size())};
    absl::Status status = connection_ == nullptr ? ConnectAndSubscribe() : absl::OkStatus();
    for (const StoredMessage& message : fixed_start_.empty() ? batch : batch.first(1)) {
      if (status.ok()) status = PrepareStream(message.topic());
    }
    if (status.ok()) status = Publish(flight, stop);
    if (!status.ok()) connection_.reset();
    return {.status = status,
            .delivered = flight.delivered,
            .refused = flight.refused.value_or(flight.delivered)};
  }

 private:
  struct Flight {
    absl::Span<const StoredMessage> batch;
    std::vector<bool> is_acknowledged;
    size_t delivered = 0;  // All before this one are acknowledged.
    std::optional<size_t> refused;
  };

  absl::Status Failure(natsStatus code) const {
    const std::string text = absl::StrFormat("NATS at %s: %s", hosts_, natsStatus_GetText(code));
    if (code == NATS_CONNECTION_AUTH_FAILED || code == NATS_NOT_PERMITTED)
      return Refusal(text, "Check the credentials, and their permissions.");
    if (code == NATS_SECURE_CONNECTION_WANTED || code == NATS_SECURE_CONNECTION_REQUIRED)
      return Refusal(text, "Check the settings tls and ca-file.");
    return absl::UnavailableError(text);
  }
  absl::Status Check(natsStatus code) const {
    return code == NATS_OK ? absl::OkStatus() : Failure(code);
  }

  absl::Status Connect() {
    natsConnection* connection = nullptr;
    RETURN_IF_ERROR(Check(natsConnection_Connect(&connection, options_.get())));
    connection_.reset(connection);
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Ask(const std::string& api, const nlohmann::json& question) {
    natsMsg* reply = nullptr;
    const natsStatus code =
        natsConnection_RequestString(&reply, connection_.get(), ("$JS.API." + api).c_str(),
                                     question.dump().c_str(), kRequestTimeoutMs);
    if (code == NATS_NO_RESPONDERS)
      return absl::UnavailableError(absl::StrFormat("NATS at %s has no JetStream now", hosts_));
    RETURN_IF_ERROR(Check(code));
    std::string answer(DataOf(NatsMessage(reply)));
    RETURN_IF_ERROR(StatusOfAnswer(answer));
    return answer;
  }

  // A user who may only publish cannot ask, and is taken to have a stream.
  absl::StatusOr<bool> HasStream(absl::string_view subjects) {
    const absl::StatusOr<std::string> names = Ask("STREAM.NAMES", {{"subject", subjects}});
    if (!names.ok() &&
        natsConnection_GetLastError(connection_.get(), nullptr) == NATS_NOT_PERMITTED) {
      may_ask_ = false;
      return true;
    }
    RETURN_IF_ERROR(names.status());
    return !absl::StrContains(*names, R"("total":0,)");
  }

  // Creates a stream for the subjects that begin as `subject` does, unless one has any of them.
  absl::Status PrepareStream(absl::string_view subject) {
    const std::string start =
        fixed_start_.empty() ? std::string(subject.substr(0, subject.find('.'))) : fixed_start_;
    // A stream that goes later has taken its messages with it, which must not pass in silence.
    if (!may_ask_ || prepared_.contains(start)) return absl::OkStatus();
    std::vector<std::string> subjects = {absl::EndsWith(start, ".") ? start + ">" : start};
    if (fixed_start_.empty()) subjects.push_back(start + ".>");
    bool has_stream = false;
    for (size_t i = 0; i < subjects.size() && !has_stream; ++i) {
      ASSIGN_OR_RETURN(has_stream, HasStream(subjects[i]));
    }
    if (!has_stream) {
      const std::string name = absl::StrReplaceAll(absl::StripSuffix(start, "."), {{".", "_"}});
      RETURN_IF_ERROR(Ask("STREAM.CREATE." + name,
                          {{"name", name}, {"subjects", subjects}, {"storage", "file"}})
                          .status());
      LOG(INFO) << "created JetStream stream " << name << " for subjects " << subjects.back();
    }
    prepared_.insert(start);
    return may_ask_ ? absl::OkStatus() : ConnectAndSubscribe();
  }

  absl::Status ConnectAndSubscribe() {
    answers_.reset();
    RETURN_IF_ERROR(Connect());
    natsInbox* inbox = nullptr;
    RETURN_IF_ERROR(Check(natsInbox_Create(&inbox)));
    inbox_ = absl::StrCat(inbox, ".");
    natsInbox_Destroy(inbox);
    natsSubscription* answers = nullptr;
    RETURN_IF_ERROR(
        Check(natsConnection_SubscribeSync(&answers, connection_.get(), (inbox_ + "*").c_str())));
    answers_.reset(answers);
    return Check(natsSubscription_SetPendingLimits(answers, -1, -1));
  }

  absl::Status Publish(Flight& flight, const std::stop_token& stop) {
    absl::flat_hash_map<absl::string_view, size_t> last_of_key(flight.batch.size());
    for (size_t i = 0; i < flight.batch.size(); ++i) {
      const StoredMessage& message = flight.batch[i];
      size_t awaited = message.is_barrier() || (i > 0 && flight.batch[i - 1].is_barrier()) ? i : 0;
      if (!message.key().empty())
        awaited = std::max(awaited, std::exchange(last_of_key[message.topic_and_key()], i + 1));
      if (flight.delivered < awaited) {
        RETURN_IF_ERROR(Await(flight, awaited, stop));
      }
      absl::Status sent = PublishOne(message, i, message.id().data());
      if (sent.ok()) continue;
      if (absl::IsInvalidArgument(sent)) {
        RETURN_IF_ERROR(Await(flight, i, stop));
      }
      return sent;
    }
    return Await(flight, flight.batch.size(), stop);
  }

  absl::Status PublishOne(const StoredMessage& message, size_t index, const char* id) {
    reply_.assign(inbox_);
    absl::StrAppend(&reply_, index);
    natsMsg* created = nullptr;
    natsStatus code =
        natsMsg_Create(&created, message.topic().data(), reply_.c_str(), message.value().data(),
                       static_cast<int>(message.value().size()));
    const NatsMessage owner(created);
    if (code == NATS_OK) code = natsMsgHeader_Set(created, "Nats-Msg-Id", id);
    if (code == NATS_OK && !message.key().empty())
      code = natsMsgHeader_Set(created, "Pgbarge-Key", message.key().data());
    for (const auto& [name, value] : message.headers()) {
      // The protocol has no way to quote a name, and JetStream obeys those that start with Nats-.
      const std::string safe =
          (absl::StartsWithIgnoreCase(name, "Nats-") || name.empty() ? "X-" : "") +
          EscapeTopicPart(name, ".-");
      if (code == NATS_OK) code = natsMsgHeader_Add(created, safe.c_str(), value.c_str());
    }
    if (code == NATS_OK) code = natsConnection_PublishMsg(connection_.get(), created);
    if (code == NATS_INVALID_SUBJECT) return absl::InvalidArgumentError("its subject is not valid");
    if (code != NATS_MAX_PAYLOAD) return Check(code);
    return absl::InvalidArgumentError(
        absl::StrFormat("it has %d bytes, and the server's max_payload is %d",
                        message.value().size(), natsConnection_GetMaxPayload(connection_.get())));
  }

  // Waits until the first `count` messages are acknowledged.
  absl::Status Await(Flight& flight, size_t count, const std::stop_token& stop) {
    // libnats would hold the last messages back for a millisecond.
    RETURN_IF_ERROR(Check(
        natsConnection_FlushTimeout(connection_.get(), absl::ToInt64Milliseconds(kAckTimeout))));
    for (absl::Duration silence; flight.delivered < count;) {
      natsMsg* received = nullptr;
      const natsStatus code = natsSubscription_NextMsg(&received, answers_.get(), 100);
      if (code == NATS_NO_RESPONDERS) return FindUnstored(flight, count);
      if (code == NATS_TIMEOUT && (silence += absl::Milliseconds(100)) < kAckTimeout) {
        RETURN_IF_ERROR(CheckStop(stop));
        if (natsConnection_GetLastError(connection_.get(), nullptr) == NATS_NOT_PERMITTED)
          return Failure(NATS_NOT_PERMITTED);
        continue;
      }
      // A plain subscriber keeps the server from saying that no stream has the subject.
      if (code == NATS_TIMEOUT) return FindUnstored(flight, count);
      RETURN_IF_ERROR(Check(code));
      silence = absl::ZeroDuration();
      RETURN_IF_ERROR(TakeAnswer(flight, NatsMessage(received)));
    }
    return absl::OkStatus();
  }

  absl::Status TakeAnswer(Flight& flight, const NatsMessage& answer) {
    size_t index = 0;
    if (!absl::SimpleAtoi(natsMsg_GetSubject(answer.get()) + inbox_.size(), &index) ||
        index >= flight.batch.size()) {
      return absl::UnavailableError("NATS has answered a message that was not sent");
    }
    absl::Status status = StatusOfAnswer(DataOf(answer));
    if (!status.ok()) flight.refused = index;
    // Two answers mean that something else listens too, and a late one could count for the next
    // batch.
    if (flight.is_acknowledged[index])
      return absl::UnavailableError("NATS has answered a message twice");
    const StoredMessage& message = flight.batch[index];
    if (status.ok() &&
        !repeats_.Accept(message.topic_and_key(), message.is_barrier(), SequenceOf(DataOf(answer)),
                         absl::StrContains(DataOf(answer), R"("duplicate")"))) {
      return PublishOne(message, index,
                        absl::StrCat(message.id(), "-", inbox_, ++new_ids_).c_str());
    }
    flight.is_acknowledged[index] = status.ok();
    while (flight.delivered < flight.batch.size() && flight.is_acknowledged[flight.delivered])
      ++flight.delivered;
    return status;
  }

  absl::Status FindUnstored(Flight& flight, size_t count) {
    const absl::string_view subject = flight.batch[std::min(flight.delivered, count - 1)].topic();
    ASSIGN_OR_RETURN(const bool has_stream, may_ask_ ? HasStream(subject) : true);
    if (has_stream)
      return absl::UnavailableError(
          absl::StrCat("JetStream does not answer for subject ", subject));
    return Refusal(absl::StrCat("no JetStream stream has subject ", subject),
                   "Create one, or add the subject to one.");
  }

  const NatsOptions options_;
  const std::string hosts_;
  const std::string fixed_start_;
  std::set<std::string> prepared_;
  bool may_ask_ = true;
  std::unique_ptr<natsConnection, NatsDeleter<natsConnection, natsConnection_Destroy>> connection_;
  std::unique_ptr<natsSubscription, NatsDeleter<natsSubscription, natsSubscription_Destroy>>
      answers_;
  std::string inbox_;
  std::string reply_;
  NatsRepeats repeats_;
  uint64_t new_ids_ = 0;
};

absl::Status SetNatsLogin(natsOptions* options, const BrokerAddress& address, Settings& settings) {
  const auto check = [](const char* name, natsStatus code) {
    return code == NATS_OK ? absl::OkStatus()
                           : absl::InvalidArgumentError(
                                 absl::StrFormat("setting %s: %s", name, natsStatus_GetText(code)));
  };
  const std::string user = settings.Take("user", address.user);
  const std::string password = settings.Take("password", address.password);
  const std::string token = settings.Take("token", password.empty() ? user : "");
  if (!password.empty()) natsOptions_SetUserInfo(options, user.c_str(), password.c_str());
  if (!token.empty()) natsOptions_SetToken(options, token.c_str());
  if (const std::string file = settings.Take("credentials-file"); !file.empty()) {
    RETURN_IF_ERROR(check("credentials-file",
                          natsOptions_SetUserCredentialsFromFiles(options, file.c_str(), nullptr)));
  }
  const std::string authority = settings.Take("ca-file");
  const std::string certificate = settings.Take("cert-file");
  const std::string key = settings.Take("key-file", certificate);
  ASSIGN_OR_RETURN(const bool has_tls,
                   settings.TakeBool("tls", !authority.empty() || !certificate.empty()));
  if (!has_tls) return absl::OkStatus();
  RETURN_IF_ERROR(check("tls", natsOptions_SetSecure(options, true)));
  RETURN_IF_ERROR(check("ca-file", authority.empty() ? NATS_OK
                                                     : natsOptions_LoadCATrustedCertificates(
                                                           options, authority.c_str())));
  return check("cert-file", certificate.empty() ? NATS_OK
                                                : natsOptions_LoadCertificatesChain(
                                                      options, certificate.c_str(), key.c_str()));
}

}  // namespace

Opened OpenNats(const DestinationOptions& options, Settings& settings,
                const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const BrokerAddress address,
                   BrokerAddress::Parse(options.url, options.default_topic, settings));
  natsOptions* created = nullptr;
  if (natsOptions_Create(&created) != NATS_OK)
    return absl::ResourceExhaustedError("could not start libnats");
  NatsOptions nats(created);
  const std::vector<std::string> hosts = absl::StrSplit(address.hosts, ',', absl::SkipEmpty());
  std::vector<const char*> servers =
      Collect(hosts, [](const std::string& host) { return host.c_str(); });
  natsOptions_SetServers(created, servers.data(), static_cast<int>(servers.size()));
  natsOptions_SetName(created, "pgbarge");
  natsOptions_SetAllowReconnect(created, false);
  natsOptions_SetWriteDeadline(created, absl::ToInt64Milliseconds(kAckTimeout));
  natsOptions_SetErrorHandler(
      created,
      [](natsConnection* /*connection*/, natsSubscription* /*subscription*/, natsStatus /*code*/,
         void* /*unused*/) {},
      nullptr);
  RETURN_IF_ERROR(SetNatsLogin(created, address, settings));
  RETURN_IF_ERROR(settings.CheckAllTaken(
      "ca-file, cert-file, credentials-file, key-file, password, tls, token, topic and user"));

  // The stream gets all that follows the template's fixed tokens.
  const std::string topic = absl::StrReplaceAll(address.topic, {{"{slot}", options.name}});
  const size_t placeholder = topic.find('{');
  const std::string fixed =
      placeholder == std::string::npos ? topic : topic.substr(0, topic.rfind('.', placeholder) + 1);
  return SendInBatches(
      std::make_unique<NatsTransport>(std::move(nats), address.hosts, fixed),
      {.topic_template = address.topic, .max_messages = 8192, .max_bytes = uint64_t{8} << 20},
      options, stop);
}

}  // namespace pgbarge::sinks
