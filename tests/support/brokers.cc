#include "tests/support/brokers.h"

#include <csignal>
#include <filesystem>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/sandbox/cluster.h"
#include "librdkafka/rdkafka_mock.h"
#include "nats/nats.h"

namespace pgbarge::support {
namespace {

constexpr int kBrokerTimeoutMs = 30'000;
constexpr int kMockPartitions = 4;

absl::Status FromNats(natsStatus code) {
  return code == NATS_OK ? absl::OkStatus() : absl::UnavailableError(natsStatus_GetText(code));
}
absl::Status FromKafka(rd_kafka_resp_err_t code) {
  return code == RD_KAFKA_RESP_ERR_NO_ERROR ? absl::OkStatus()
                                            : absl::UnavailableError(rd_kafka_err2str(code));
}

absl::Status WithJetStream(const std::string& address,
                           absl::FunctionRef<absl::Status(jsCtx*)> use) {
  natsConnection* connection = nullptr;
  jsCtx* context = nullptr;
  const absl::Cleanup close = [&] {
    jsCtx_Destroy(context);
    natsConnection_Destroy(connection);
  };
  RETURN_IF_ERROR(FromNats(natsConnection_ConnectTo(&connection, address.c_str())));
  RETURN_IF_ERROR(FromNats(natsConnection_JetStream(&context, connection, nullptr)));
  return use(context);
}

Received FromMessage(natsMsg* message) {
  Received received = {
      .topic = natsMsg_GetSubject(message),
      .value = std::string(natsMsg_GetData(message), natsMsg_GetDataLength(message))};
  const char** names = nullptr;
  int count = 0;
  natsMsgHeader_Keys(message, &names, &count);
  for (int i = 0; i < count; ++i) {
    const char* value = "";
    natsMsgHeader_Get(message, names[i], &value);
    (names[i] == absl::string_view("Pgbarge-Key") ? received.key : received.headers[names[i]]) =
        value;
  }
  std::free(static_cast<void*>(names));
  return received;
}

Received FromMessage(const std::string& topic, const rd_kafka_message_t& message) {
  Received received = {.topic = topic,
                       .key = {static_cast<const char*>(message.key), message.key_len}};
  if (message.payload != nullptr)
    received.value.emplace(static_cast<const char*>(message.payload), message.len);
  rd_kafka_headers_t* headers = nullptr;
  const char* name = nullptr;
  const void* value = nullptr;
  rd_kafka_message_headers(&message, &headers);
  for (size_t i = 0, size = 0;
       headers != nullptr && rd_kafka_header_get_all(headers, i, &name, &value, &size) == 0; ++i) {
    received.headers[name] = {static_cast<const char*>(value), size};
  }
  return received;
}

using KafkaClient = std::unique_ptr<rd_kafka_t, decltype(&rd_kafka_destroy)>;

rd_kafka_t* NewKafkaClient(rd_kafka_type_t type, const std::string& address) {
  rd_kafka_conf_t* const configuration = rd_kafka_conf_new();
  rd_kafka_conf_set(configuration, "bootstrap.servers", address.c_str(), nullptr, 0);
  rd_kafka_conf_set(configuration, "fetch.wait.max.ms", "10", nullptr, 0);
  rd_kafka_conf_set(configuration, "enable.partition.eof", "true", nullptr, 0);
  rd_kafka_conf_set(configuration, "log_level", "0", nullptr, 0);
  return rd_kafka_new(type, configuration, nullptr, 0);
}

}  // namespace

absl::StatusOr<std::unique_ptr<NatsServer>> NatsServer::Create(std::string directory,
                                                               const std::string& configuration) {
  ASSIGN_OR_RETURN(const int port, sandbox::FreePort());
  std::filesystem::create_directories(directory);
  std::ofstream(directory + "/nats.conf") << configuration << "\n";
  std::unique_ptr<NatsServer> server(new NatsServer(std::move(directory), port));
  RETURN_IF_ERROR(server->Start());
  return server;
}

NatsServer::~NatsServer() {
  Kill();
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

std::string NatsServer::address() const { return absl::StrCat("127.0.0.1:", port_); }

absl::Status NatsServer::Start() {
  ASSIGN_OR_RETURN(process_,
                   Process::Start({"/usr/sbin/nats-server", "-c", directory_ + "/nats.conf", "-js",
                                   "-a", "127.0.0.1", "-p", absl::StrCat(port_), "-sd", directory_},
                                  {}));
  while (true) {
    natsConnection* connection = nullptr;
    const natsStatus code = natsConnection_ConnectTo(&connection, address().c_str());
    natsConnection_Destroy(connection);
    if (code == NATS_OK || code == NATS_CONNECTION_AUTH_FAILED || code == NATS_SSL_ERROR ||
        code == NATS_SECURE_CONNECTION_REQUIRED)
      return absl::OkStatus();
    if (process_->HasEnded())
      return Refusal("nats-server did not start: " + process_->Output(),
                     "Debian's package is nats-server.");
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(10), {}));
  }
}

void NatsServer::Kill() {
  if (!process_ || process_->HasEnded()) return;
  kill(process_->pid(), SIGKILL);
  process_->Wait().IgnoreError();
}

absl::Status NatsServer::AddStream(const std::string& name, const std::string& subjects,
                                   int32_t max_message_bytes) const {
  const char* list = subjects.c_str();
  jsStreamConfig configuration;
  jsStreamConfig_Init(&configuration);
  configuration.Name = name.c_str();
  configuration.Subjects = &list;
  configuration.SubjectsLen = 1;
  configuration.MaxMsgSize = max_message_bytes;
  return WithJetStream(address(), [&](jsCtx* context) {
    const bool is_new = js_AddStream(nullptr, context, &configuration, nullptr, nullptr) == NATS_OK;
    return is_new ? absl::OkStatus()
                  : FromNats(js_UpdateStream(nullptr, context, &configuration, nullptr, nullptr));
  });
}

absl::StatusOr<uint64_t> NatsServer::Count(const std::string& stream) const {
  jsStreamInfo* info = nullptr;
  RETURN_IF_ERROR(WithJetStream(address(), [&](jsCtx* context) {
    return FromNats(js_GetStreamInfo(&info, context, stream.c_str(), nullptr, nullptr));
  }));
  const uint64_t count = info->State.Msgs;
  jsStreamInfo_Destroy(info);
  return count;
}

absl::StatusOr<std::vector<Received>> NatsServer::Read(const std::string& stream) const {
  ASSIGN_OR_RETURN(const uint64_t count, Count(stream));
  std::vector<Received> all;
  RETURN_IF_ERROR(WithJetStream(address(), [&](jsCtx* context) {
    jsSubOptions options;
    jsSubOptions_Init(&options);
    options.Stream = stream.c_str();
    options.Ordered = true;
    natsSubscription* subscription = nullptr;
    const absl::Cleanup end = [&] { natsSubscription_Destroy(subscription); };
    RETURN_IF_ERROR(
        FromNats(js_SubscribeSync(&subscription, context, ">", nullptr, &options, nullptr)));
    natsSubscription_SetPendingLimits(subscription, -1, -1);
    for (natsMsg* message = nullptr; all.size() < count; natsMsg_Destroy(message)) {
      RETURN_IF_ERROR(FromNats(natsSubscription_NextMsg(&message, subscription, kBrokerTimeoutMs)));
      all.push_back(FromMessage(message));
    }
    return absl::OkStatus();
  }));
  return all;
}

KafkaMock::KafkaMock()
    : owner_(NewKafkaClient(RD_KAFKA_PRODUCER, "")),
      cluster_(rd_kafka_mock_cluster_new(owner_, 1)) {}

KafkaMock::~KafkaMock() {
  rd_kafka_mock_cluster_destroy(cluster_);
  rd_kafka_destroy(owner_);
}

std::string KafkaMock::address() const { return rd_kafka_mock_cluster_bootstraps(cluster_); }

void KafkaMock::SetUp(bool is_up) {
  (is_up ? rd_kafka_mock_broker_set_up : rd_kafka_mock_broker_set_down)(cluster_, 1);
}

void KafkaMock::FailNext(rd_kafka_resp_err_t error) {
  constexpr int16_t kProduceRequest = 0;
  rd_kafka_mock_push_request_errors_array(cluster_, kProduceRequest, 1, &error);
}

absl::StatusOr<uint64_t> KafkaMock::Count(const std::string& topic) const {
  const KafkaClient client(NewKafkaClient(RD_KAFKA_CONSUMER, address()), &rd_kafka_destroy);
  uint64_t count = 0;
  for (int partition = 0; partition < kMockPartitions; ++partition) {
    int64_t first = 0;
    int64_t end = 0;
    RETURN_IF_ERROR(FromKafka(rd_kafka_query_watermark_offsets(
        client.get(), topic.c_str(), partition, &first, &end, kBrokerTimeoutMs)));
    count += end;
  }
  return count;
}

absl::StatusOr<std::vector<Received>> KafkaMock::Read(const std::string& topic) const {
  const KafkaClient client(NewKafkaClient(RD_KAFKA_CONSUMER, address()), &rd_kafka_destroy);
  const std::unique_ptr<rd_kafka_topic_t, decltype(&rd_kafka_topic_destroy)> handle(
      rd_kafka_topic_new(client.get(), topic.c_str(), nullptr), &rd_kafka_topic_destroy);
  std::vector<Received> all;
  for (int partition = 0; partition < kMockPartitions; ++partition) {
    rd_kafka_consume_start(handle.get(), partition, 0);
    const absl::Cleanup end = [&] { rd_kafka_consume_stop(handle.get(), partition); };
    while (true) {
      const std::unique_ptr<rd_kafka_message_t, decltype(&rd_kafka_message_destroy)> message(
          rd_kafka_consume(handle.get(), partition, kBrokerTimeoutMs), &rd_kafka_message_destroy);
      if (message == nullptr) return absl::DeadlineExceededError("Kafka's mock does not answer");
      if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) break;
      RETURN_IF_ERROR(FromKafka(message->err));
      all.push_back(FromMessage(topic, *message));
    }
  }
  return all;
}

}  // namespace pgbarge::support
