#include "lib/outbox/publisher.h"

#include <condition_variable>
#include <optional>

#include "lib/base/mutex.h"
#include "lib/base/status.h"
#include "lib/outbox/db/connection.h"
#include "lib/outbox/publish/notifier.h"
#include "lib/outbox/publish/publish_statement.h"

namespace pgbarge::outbox {
namespace {

using Ids = absl::StatusOr<std::vector<int64_t>>;

constexpr absl::string_view kAction = "could not publish";

absl::Status CheckInTransaction(const PGconn* connection) {
  if (PQstatus(connection) != CONNECTION_OK) {
    return absl::UnavailableError("the connection is not open");
  }
  if (PQpipelineStatus(connection) != PQ_PIPELINE_OFF ||
      PQtransactionStatus(connection) == PQTRANS_ACTIVE) {
    return Refusal("the connection is busy", "Read all its results, and leave pipeline mode.");
  }
  if (PQtransactionStatus(connection) == PQTRANS_IDLE) {
    return Refusal("no transaction is open on the connection",
                   "Run BEGIN first, or publish without a connection.");
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> First(const Ids& ids) {
  if (!ids.ok()) return ids.status();
  return ids->front();
}

}  // namespace

class Publisher::State {
 public:
  explicit State(const PublisherOptions& options)
      : endpoint_(options.database, options.prepared_statements),
        max_connections_(options.max_connections) {
    if (options.notify && !options.database.empty()) notifier_.emplace(endpoint_);
  }

  Ids PublishOn(PGconn* connection, absl::Span<const Message> messages) const {
    RETURN_IF_ERROR(CheckInTransaction(connection));
    if (messages.empty()) return std::vector<int64_t>();
    ASSIGN_OR_RETURN(const Statement statement, PublishStatement(messages));
    return PublishedIds(RunInOneRoundTrip(connection, {&statement, 1}, *endpoint_.prepare, {}));
  }

  Ids PublishAlone(absl::Span<const Message> messages) {
    if (endpoint_.database.empty() || max_connections_ < 1) {
      return Refusal("the publisher has no connections of its own",
                     "Set `database` and a positive `max_connections` in its options.");
    }
    if (messages.empty()) return std::vector<int64_t>();
    ASSIGN_OR_RETURN(const Statement statement, PublishStatement(messages));
    Connection connection = Borrow();
    Ids ids = PublishedIds(connection.Run({&statement, 1}));
    GiveBack(std::move(connection));
    if (ids.ok()) Committed();
    return ids;
  }

  void Committed() {
    if (notifier_) notifier_->Request();
  }

 private:
  Connection Borrow() {
    MutexLock lock(mutex_);
    returned_.wait(lock, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return borrowed_ < max_connections_;
    });
    ++borrowed_;
    if (idle_.empty()) return Connection(endpoint_);
    Connection connection = std::move(idle_.back());
    idle_.pop_back();
    return connection;
  }

  void GiveBack(Connection connection) {
    const MutexLock lock(mutex_);
    idle_.push_back(std::move(connection));
    --borrowed_;
    returned_.notify_one();
  }

  const Endpoint endpoint_;
  const int max_connections_;
  Mutex mutex_;
  std::condition_variable returned_;
  std::vector<Connection> idle_ ABSL_GUARDED_BY(mutex_);
  int borrowed_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<Notifier> notifier_;
};

Publisher::Publisher(const PublisherOptions& options) : state_(std::make_unique<State>(options)) {}

Publisher::~Publisher() = default;

absl::StatusOr<int64_t> Publisher::Publish(PGconn* connection, const Message& message) {
  return First(PublishBatch(connection, {&message, 1}));
}

Ids Publisher::PublishBatch(PGconn* connection, absl::Span<const Message> messages) {
  return Annotate(state_->PublishOn(connection, messages), kAction);
}

void Publisher::Committed() { state_->Committed(); }

absl::StatusOr<int64_t> Publisher::Publish(const Message& message) {
  return First(PublishBatch({&message, 1}));
}

Ids Publisher::PublishBatch(absl::Span<const Message> messages) {
  return Annotate(state_->PublishAlone(messages), kAction);
}

}  // namespace pgbarge::outbox
