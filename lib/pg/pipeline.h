// Runs many statements in one round trip, with libpq's pipeline mode.
#ifndef PGBARGE_LIB_PG_PIPELINE_H_
#define PGBARGE_LIB_PG_PIPELINE_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "lib/pg/connection.h"

namespace pgbarge::pg {

// The values bound to one execution of a statement.
class Parameters {
 public:
  void Clear();
  void AddNull();
  // Borrows `bytes` until the execution has been queued.
  void AddBinary(absl::string_view bytes);
  void AddText(absl::string_view text);

 private:
  friend class Pipeline;

  void Add(const char* value, size_t length, int format);

  std::vector<const char*> values_;  // Null for text, until Pipeline points them into `text_`.
  std::vector<int> lengths_;
  std::vector<int> formats_;
  std::string text_;  // libpq needs each text value to end in NUL.
};

// Sends statements without waiting for their results: one round trip for all of them.
//
// Outside a transaction block they form one transaction. Until Finish() has returned, `connection`
// may be used only for later pipelines, after Send(). Finish those in the same order. Results queue
// up in memory until then.
class Pipeline {
 public:
  // Gets each execution's position, counted from 0, and its result.
  using ResultHandler = std::function<void(size_t, Result)>;

  explicit Pipeline(Connection& connection) : connection_(connection) {}

  absl::Status Prepare(const std::string& name, const std::string& sql,
                       const std::vector<Oid>& parameter_types);
  absl::Status Execute(const std::string& name, Parameters& parameters);
  absl::Status ExecuteWithText(const std::string& name, const std::vector<std::string>& parameters);
  // Executes `sql` once, with parameters in text format.
  absl::Status Run(const std::string& sql, const std::vector<std::string>& parameters = {});
  // Queues `request` under the session's own settings.
  absl::Status Queue(const Request& request);
  // Queues `requests` as Connection::QueryAll() does, each as one execution.
  absl::Status QueryAll(const std::vector<Request>& requests);
  // Queues `requests` likewise, and then COMMIT. Unless `is_durable`, that does not wait for the
  // disk. In a transaction that has failed, it fails too.
  absl::Status CommitAfter(const std::vector<Request>& requests, bool is_durable);

  // Ends the pipeline, and sends what is left of it without waiting for results.
  absl::Status Send();
  // Sends the pipeline if need be, waits for all results, and returns the first error. The server
  // skips the rest of a pipeline after an error, so the failed execution is the first one that
  // `on_result` was not called for.
  absl::Status Finish(const ResultHandler& on_result = [](size_t, Result) {});

 private:
  enum class Command : char { kPrepare, kExecute, kChangeSettings };

  absl::Status Enter();
  using Settings = std::vector<std::pair<absl::string_view, absl::string_view>>;

  Settings SettingsFor(const std::vector<Request>& requests) const;
  // Changes `settings` for the rest of the transaction, or with `restores` changes them back.
  absl::Status ChangeSettings(const Settings& settings, bool restores, bool prepares = false);
  absl::Status ReadResults(const ResultHandler& on_result);

  Connection& connection_;
  std::vector<Command> queued_;
  size_t unsent_bytes_ = 0;                      // Roughly.
  std::map<std::string, std::string> prepared_;  // For the connection to keep, if all goes well.
  std::optional<uint64_t> number_;  // Among the connection's pipelines, once it is sent.
  absl::Time sent_at_;
};

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_PIPELINE_H_
