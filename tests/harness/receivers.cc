#include "tests/harness/receivers.h"

#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/base/testing.h"
#include "nlohmann/json.hpp"
#include "tests/harness/files.h"
#include "tests/harness/http.h"

namespace pgbarge::test {
namespace {

std::string NewDirectory() {
  std::string path = ::testing::TempDir() + "receiver-XXXXXX";
  return mkdtemp(path.data());
}

void AddLines(const std::string& path, std::vector<support::Received>& all) {
  const std::string text = ReadFile(path);
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    if (nlohmann::json::accept(line.begin(), line.end()))
      all.push_back({.value = std::string(line)});
  }
}

class KafkaReceiver : public Receiver {
 public:
  explicit KafkaReceiver(std::string topic) : topic_(std::move(topic)) {}
  std::string Url() const override {
    return "kafka://" + kafka_.address() + "?reconnect.backoff.max.ms=200";
  }
  void SetUp(bool is_up) override { kafka_.SetUp(is_up); }
  std::vector<support::Received> Read() override { return Must(kafka_.Read(topic_)); }

 private:
  std::string topic_;
  support::KafkaMock kafka_;
};

class NatsReceiver : public Receiver {
 public:
  explicit NatsReceiver(const std::string& topic) : stream_(topic.substr(0, topic.find('.'))) {}
  std::string Url() const override { return "nats://" + nats_->address(); }
  void SetUp(bool is_up) override { is_up ? Must(nats_->Start()) : nats_->Kill(); }
  std::vector<support::Received> Read() override { return Must(nats_->Read(stream_)); }

 private:
  std::string stream_;
  std::unique_ptr<support::NatsServer> nats_ = Must(support::NatsServer::Create(NewDirectory()));
};

class WebhookReceiver : public Receiver {
 public:
  std::string Url() const override { return webhook_.Url(); }
  void SetUp(bool is_up) override {
    webhook_.SetAnswer([is_up](const Webhook::Request& request) {
      return is_up ? "204 OK" : request.body.size() % 2 == 0 ? "503 Down" : "";
    });
  }
  std::vector<support::Received> Read() override {
    std::vector<support::Received> all;
    for (const Webhook::Request& request : webhook_.Requests()) {
      if (!request.is_accepted) continue;
      for (const nlohmann::json& item : nlohmann::json::parse(request.body))
        all.push_back({.value = item.dump()});
    }
    return all;
  }

 private:
  Webhook webhook_;
};

class CommandReceiver : public Receiver {
 public:
  std::string Url() const override {
    return absl::StrCat("exec:cd '", directory_, "' && test ! -e down && { echo; cat; } >>lines");
  }
  void SetUp(bool is_up) override {
    is_up ? void(std::filesystem::remove(directory_ + "/down"))
          : void(std::ofstream(directory_ + "/down"));
  }
  std::vector<support::Received> Read() override {
    std::vector<support::Received> all;
    AddLines(directory_ + "/lines", all);
    return all;
  }

 private:
  std::string directory_ = NewDirectory();
};

class FileReceiver : public Receiver {
 public:
  std::string Url() const override { return directory_ + "/lines"; }
  void SetUp(bool is_up) override {
    std::error_code missing;
    if (!is_up) std::filesystem::rename(Url(), absl::StrCat(Url(), ++moves_), missing);
  }
  std::vector<support::Received> Read() override {
    std::vector<support::Received> all;
    for (int i = 1; i <= moves_; ++i) AddLines(absl::StrCat(Url(), i), all);
    AddLines(Url(), all);
    return all;
  }

 private:
  std::string directory_ = NewDirectory();
  int moves_ = 0;
};

}  // namespace

std::unique_ptr<Receiver> Receiver::Make(const std::string& kind, const std::string& topic) {
  if (kind == "kafka") return std::make_unique<KafkaReceiver>(topic);
  if (kind == "nats") return std::make_unique<NatsReceiver>(topic);
  if (kind == "webhook") return std::make_unique<WebhookReceiver>();
  if (kind == "command") return std::make_unique<CommandReceiver>();
  return std::make_unique<FileReceiver>();
}

}  // namespace pgbarge::test
