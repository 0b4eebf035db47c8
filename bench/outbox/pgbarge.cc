#include <optional>

#include "bench/outbox/implementation.h"
#include "lib/base/status.h"
#include "lib/outbox/dispatcher.h"
#include "lib/outbox/install.h"
#include "lib/outbox/publisher.h"

namespace pgbarge::bench {
namespace {

class Pgbarge : public Implementation {
 public:
  explicit Pgbarge(bool notifies) : notifies_(notifies) {}

  absl::Status Install(const std::string& database) override {
    database_ = database;
    publisher_.emplace(
        outbox::PublisherOptions{.database = database, .max_connections = 64, .notify = notifies_});
    return outbox::Install({.database = database});
  }

  absl::StatusOr<Publish> Connect() override {
    return [this](const std::string& key, const std::string& payload) {
      return publisher_->Publish({.topic = "orders", .payload = payload, .key = key}).status();
    };
  }

  std::string BulkSql(const std::string& rows) const override {
    return "SELECT count(pgbarge_outbox.publish('orders', payload, key)) FROM " + rows;
  }

  absl::Status Dispatch(const Handle& handle, const std::stop_token& stop) override {
    const auto handler = [&](const outbox::Event& event, const std::stop_token& /*stop*/) {
      handle(event.payload);
      return absl::OkStatus();
    };
    return outbox::Dispatch({.database = database_},
                            {{"billing", "orders", handler, kHandlerThreads}}, stop);
  }

 private:
  const bool notifies_;
  std::string database_;
  std::optional<outbox::Publisher> publisher_;
};

}  // namespace

std::unique_ptr<Implementation> NewPgbarge(bool notifies) {
  return std::make_unique<Pgbarge>(notifies);
}

}  // namespace pgbarge::bench
