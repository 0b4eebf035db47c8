// A connection to PostgreSQL through libpq, with waits that a stop request interrupts.
#ifndef PGBARGE_LIB_PG_CONNECTION_H_
#define PGBARGE_LIB_PG_CONNECTION_H_

#include <libpq-fe.h>

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "lib/pg/dial.h"
#include "lib/pg/liveness.h"
#include "lib/pg/overlap.h"
#include "lib/pg/result.h"

namespace pgbarge::pg {

// One statement, with $1, $2... bound in text format.
struct Request {
  std::string sql;
  std::vector<std::string> parameters;
  // If set, the statement is prepared once for the session. Use it for one that runs often.
  std::string name;
};

// A libpq connection, for one thread at a time.
//
// The session has its timeouts turned off and fixed text formats, whatever the server's defaults.
// error.h describes the errors. After Unavailable or Cancelled the connection can only be
// destroyed, which rolls back any open transaction. The exception is an error for which
// LeavesConnectionUsable() holds.
class Connection {
 public:
  // Unavailable on any failure to connect: libpq does not tell a refusal from an outage.
  static absl::StatusOr<Connection> Open(const ConnectOptions& options);
  // Opens a connection whose waits are interrupted by `stop` instead of `options.stop`.
  static absl::StatusOr<Connection> Open(ConnectOptions options, const std::stop_token& stop);
  // Opens a connection that keeps the server's default settings, and does not check through a
  // second connection why the server is silent (liveness.h).
  static absl::StatusOr<Connection> OpenBare(const ConnectOptions& options);

  // Runs one or more statements, and returns the last result. It returns early at the start of a
  // COPY or a replication stream, with the result of the statement before that.
  absl::StatusOr<Result> Execute(const std::string& sql);
  // NOLINTNEXTLINE(misc-no-recursion): see connection.cc.
  absl::Status Run(const std::string& sql) { return Execute(sql).status(); }
  // Runs one statement with text parameters. Its unqualified names, operators included, resolve
  // only in pg_catalog.
  absl::StatusOr<Result> Query(const std::string& sql, const std::vector<std::string>& parameters);
  // Runs several statements as Query() does, in one round trip and one transaction.
  absl::StatusOr<std::vector<Result>> QueryAll(const std::vector<Request>& requests);
  // The name under which the server has prepared `request`, or "".
  std::string PreparedName(const Request& request) const {
    const auto found = prepared_.find(request.name);
    return found == prepared_.end() ? "" : found->second;
  }
  // Returns a name that no statement of this session has had.
  std::string NewStatementName() { return absl::StrCat("pgbarge_", ++prepared_count_); }
  // Drops the session's prepared statements.
  absl::Status DeallocateAll();
  // Rolls back the open transaction, if there is one.
  absl::Status RollBack();

  // Runs a COPY TO STDOUT, and visits each CopyData message. If `visit` fails, only destruction is
  // safe.
  absl::Status CopyOut(const std::string& sql,
                       absl::FunctionRef<absl::Status(absl::string_view)> visit);

  // Sends one CopyData message.
  absl::Status PutCopyData(absl::string_view bytes);
  // Ends a COPY FROM STDIN, and reports any error that the data caused. Statements that followed
  // the COPY in Execute() then run, with the result that Execute() describes.
  absl::StatusOr<Result> EndCopy();

  // The next CopyData message that has arrived in full, valid until the next call; or an empty view
  // if there is none. Never waits. The end of the stream is an error.
  absl::StatusOr<absl::string_view> TakeCopyData();
  // Waits for up to `timeout` or kWaitSlice, and reads what has come. Returns whether the socket
  // had input.
  absl::StatusOr<bool> ReceiveInput(absl::Duration timeout);
  // Ends a replication stream, and gives the server `timeout` to show that it has read
  // `last_message`. Works after a stop request too. The connection is of no use afterwards.
  void EndCopyBoth(absl::string_view last_message, absl::Duration timeout);

  // The payloads of the notifications that ReceiveInput() has read since the last call.
  std::vector<std::string> TakeNotifications();

  // Whether the server has sent a WARNING with this SQLSTATE from this file of PostgreSQL's source
  // code, since ForgetWarnings() or connecting. Unlike the message, the file does not depend on
  // lc_messages.
  bool HasWarned(absl::string_view sqlstate, absl::string_view file) const {
    return warnings_->contains({std::string(sqlstate), std::string(file)});
  }

  void ForgetWarnings() { warnings_->clear(); }

  // libpq's keywords and values that lead another client to the same server, secrets included. They
  // need no service file, and leave out defaults, which another libpq may not know.
  std::map<std::string, std::string> Parameters() const;
  int server_version() const { return PQserverVersion(get()); }
  // A setting that the server reports, such as "client_encoding".
  std::string Setting(const char* name) const;
  bool is_standby() const { return Setting("in_hot_standby") == "on"; }
  // What it was opened with.
  const ConnectOptions& options() const { return liveness_.options(); }
  const SessionId& session() const { return liveness_.session(); }
  int socket() const { return PQsocket(get()); }
  const std::stop_token& stop() const { return stop_; }
  void set_stop(std::stop_token stop) { stop_ = std::move(stop); }
  // The shortest time in which the server has answered.
  absl::Duration round_trip() const { return round_trip_; }
  // The database's OID, and when the server was started, in seconds since 1970.
  Oid database() const { return database_; }
  const std::string& server_started() const { return server_started_; }

 private:
  friend class Pipeline;
  friend absl::Status UseOrigin(Connection& connection);
  friend absl::Status DropOrigins(Connection& connection);
  friend absl::Status Overlap(const std::vector<Connection*>& connections,
                              const std::vector<std::function<absl::Status()>>& tasks);
  using Warnings = std::set<std::pair<std::string, std::string>>;
  struct Release {
    void operator()(char* bytes) const { PQfreemem(bytes); }
  };

  Connection(Handle handle, const ConnectOptions& options);
  PGconn* get() const { return connection_.get(); }
  // Also keeps libpq from printing notices.
  static void RecordWarning(void* warnings, const PGresult* notice);
  absl::Status Configure(const ConnectOptions& options);
  // Names the server in an error about a lost connection.
  absl::Status Named(const absl::Status& error) const;
  // Every wait on the socket goes through here. False after `timeout`. Other tasks of Overlap() run
  // meanwhile, unless it waits to send.
  absl::StatusOr<bool> Wait(int events, absl::Duration timeout);
  // Within Overlap(), waits until `is_free` holds. Fails if the task that had the connection until
  // then has lost it.
  absl::Status WaitForOtherTasks(absl::FunctionRef<bool()> is_free);
  // Takes the return value of a libpq function that queues output, and sends all that is queued.
  absl::Status Send(int queued);
  // PQgetCopyData() without waiting, into `copy_data_`.
  int GetCopyData();
  // Waits for the next result. An empty Result marks the end of a command.
  absl::StatusOr<Result> NextResult();
  // Reads to the end of the command or the start of a COPY. Returns the last result before that.
  absl::StatusOr<Result> FinishCommand();

  std::unique_ptr<Warnings> warnings_;  // libpq holds its address.
  Handle connection_;
  std::unique_ptr<char, Release> copy_data_;
  std::stop_token stop_;
  Liveness liveness_;
  bool empty_search_path_ = false;
  bool has_origin_ = false;  // As in origin.h.
  // The server's names for requests. A failed attempt may have used one up, so they are numbered.
  std::map<std::string, std::string> prepared_;
  size_t prepared_count_ = 0;
  absl::Duration round_trip_ = absl::InfiniteDuration();
  Oid database_ = 0;
  std::string server_started_;

  // Several pipelines may be under way, and are finished in order. Execute() goes alone.
  uint64_t pipelines_sent_ = 0;
  uint64_t pipelines_finished_ = 0;
  bool is_executing_ = false;
  Turn* turn_ = nullptr;  // Set during Overlap().
  absl::Status lost_;     // The error after which no more results can be read.
};

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_CONNECTION_H_
