// Throwaway message brokers on loopback.
#ifndef PGBARGE_TESTS_SUPPORT_BROKERS_H_
#define PGBARGE_TESTS_SUPPORT_BROKERS_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "librdkafka/rdkafka.h"
#include "tests/support/process.h"

struct rd_kafka_mock_cluster_s;

namespace pgbarge::support {

struct Received {
  std::string topic;
  std::string key;
  std::optional<std::string> value;  // Unset for a tombstone.
  std::map<std::string, std::string> headers;
};

// Debian's nats-server with JetStream, which keeps its files in `directory`.
class NatsServer {
 public:
  static absl::StatusOr<std::unique_ptr<NatsServer>> Create(std::string directory,
                                                            const std::string& configuration = "");
  NatsServer(const NatsServer&) = delete;
  NatsServer& operator=(const NatsServer&) = delete;
  ~NatsServer();

  std::string address() const;
  absl::Status Start();
  void Kill();

  absl::Status AddStream(const std::string& name, const std::string& subjects,
                         int32_t max_message_bytes) const;
  absl::StatusOr<uint64_t> Count(const std::string& stream) const;
  absl::StatusOr<std::vector<Received>> Read(const std::string& stream) const;

 private:
  NatsServer(std::string directory, int port) : directory_(std::move(directory)), port_(port) {}

  std::string directory_;
  int port_;
  std::optional<Process> process_;
};

// librdkafka's mock cluster, of one broker in this process. It creates topics at first use, keeps 5
// MB of each partition, and neither drops repeats nor fences producers.
class KafkaMock {
 public:
  KafkaMock();
  KafkaMock(const KafkaMock&) = delete;
  KafkaMock& operator=(const KafkaMock&) = delete;
  ~KafkaMock();

  std::string address() const;
  // Closes all connections and takes no more, or takes them again.
  void SetUp(bool is_up);
  // Has the next request to produce fail with `error`.
  void FailNext(rd_kafka_resp_err_t error);

  absl::StatusOr<uint64_t> Count(const std::string& topic) const;
  // Returns each partition's messages in turn.
  absl::StatusOr<std::vector<Received>> Read(const std::string& topic) const;

 private:
  rd_kafka_t* owner_;
  rd_kafka_mock_cluster_s* cluster_;
};

}  // namespace pgbarge::support

#endif  // PGBARGE_TESTS_SUPPORT_BROKERS_H_
