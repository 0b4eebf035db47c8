#include "lib/replicator/preflight/connections.h"

#include <thread>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/pg/sessions.h"
#include "lib/replicator/preflight/hosted.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::replicator {
namespace {

// `end` is "source", "primary" or "target".
absl::StatusOr<pg::Connection> Open(absl::string_view end, const pg::ConnectOptions& options) {
  absl::StatusOr<pg::Connection> connection =
      Annotate(pg::Connection::Open(options), absl::StrCat("could not connect to the ", end));
  if (!absl::IsUnavailable(connection.status())) return connection;
  return WithHint(connection.status(),
                  absl::StrFormat("Check that the server is up, and that psql can connect "
                                  "with the string given as --%s.",
                                  end));
}

void SetEncoding(absl::StatusOr<pg::Connection>& server, const std::string& encoding) {
  if (!server.ok() || server->Setting("client_encoding") == encoding) return;
  const absl::Status status = server->Run("SET client_encoding = " + pg::QuoteLiteral(encoding));
  if (!status.ok()) server = status;
}

// Reads the source's own values of the settings that pg::Connection overrides. C.UTF-8 writes money
// as C does.
absl::Status ReadSourceSettings(Servers& servers) {
  ASSIGN_OR_RETURN(const pg::Result settings, servers.source->Query(R"(
      SELECT name, reset_val FROM pg_settings
      WHERE name IN ('lc_monetary', 'DateStyle', 'IntervalStyle', 'bytea_output')
        AND reset_val <> setting AND reset_val NOT LIKE 'C.%'
      UNION ALL SELECT 'service', )" + ServiceSql(),
                                                                    {}));
  for (const pg::Row row : settings.rows()) {
    if (row.Text(0) == "service") {
      servers.source_service = row.Text(1);
    } else if (row.Text(0) == "lc_monetary") {
      servers.lc_monetary = row.Text(1);
    } else {
      absl::StrAppend(&servers.styles_sql, "SET ", row.Text(0), " = ",
                      pg::QuoteLiteral(row.Text(1)), ";");
    }
  }
  return absl::OkStatus();
}

// A clone that was promoted has the same system identifier, and another timeline.
absl::Status CheckIsPrimaryOf(pg::Connection& primary, const source::SystemIdentity& standby) {
  constexpr const char* kHint =
      "Give as --primary the server that --source follows, and the same database.";
  if (primary.is_standby()) {
    return WithHint(absl::UnavailableError("--primary is a standby too"), kHint);
  }
  ASSIGN_OR_RETURN(const pg::Result system, primary.Query(R"(
      SELECT system_identifier, ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int8
      FROM pg_control_system())",
                                                          {}));
  if (system.front().Text(0) != standby.system_id || primary.database() != standby.database_oid) {
    return Refusal("--primary is another cluster or database than --source", kHint);
  }
  if (system.front().Int(1) == standby.timelines.back().id) return absl::OkStatus();
  return WithHint(absl::UnavailableError("--primary is on another timeline than --source"), kHint);
}

void ConnectToPrimary(Servers& servers) {
  pg::ConnectOptions options = servers.source->options();
  options.connection_string = std::exchange(options.primary, "");
  options.name = "the primary";
  servers.standby = *std::move(servers.source);
  servers.source = Open("primary", options);
  if (!servers.source.ok() || !servers.identity.ok()) return;
  if (absl::Status same = CheckIsPrimaryOf(*servers.source, *servers.identity); !same.ok()) {
    servers.source = std::move(same);
  }
}

void CheckMoneyLocale(Servers& servers) {
  if (servers.lc_monetary == "C" || !servers.target.ok()) return;
  const absl::Status status =
      servers.target->Query("SELECT set_config('lc_monetary', $1, true)", {servers.lc_monetary})
          .status();
  if (IsInterruption(status)) servers.target = status;
  if (!status.ok()) servers.lc_monetary = "C";
}

}  // namespace

std::vector<pg::Connection*> Servers::Reached() {
  std::vector<pg::Connection*> reached;
  if (source.ok()) reached.push_back(&*source);
  if (standby) reached.push_back(&*standby);
  if (target.ok()) reached.push_back(&*target);
  return reached;
}

std::string MoneySettingSql(const Servers& servers) {
  if (servers.lc_monetary == "C") return "";
  return absl::StrCat("SET lc_monetary = ", pg::QuoteLiteral(servers.lc_monetary), ";");
}

std::string ExpressionSettingsSql(const Servers& servers) {
  return MoneySettingSql(servers) + servers.styles_sql;
}

pg::ConnectOptions SourceOptions(const Options& options, const std::stop_token& stop) {
  return {.connection_string = options.source,
          .empty_search_path = true,
          .network_timeout = options.network_timeout,
          .stop = stop,
          .name = "the source",
          .primary = options.primary};
}

pg::ConnectOptions TargetOptions(const Options& options, const std::stop_token& stop) {
  return {.connection_string = options.target,
          .network_timeout = options.network_timeout,
          .stop = stop,
          .name = "the target"};
}

absl::StatusOr<pg::Connection> ConnectToTarget(const Options& options,
                                               const std::stop_token& stop) {
  return Open("target", TargetOptions(options, stop));
}

Servers Connect(const Options& options, const std::stop_token& stop, bool with_target) {
  pg::ConnectOptions source = SourceOptions(options, stop);
  source.setup_sql += "SET lock_timeout = '5s';";  // So that a check gives up on a locked table.
  Servers servers;
  {
    // The three connections are opened in parallel, as each takes half a dozen round trips.
    const std::jthread identify_source([&] { servers.identity = source::IdentifySystem(source); });
    const std::jthread connect_target([&] {
      if (with_target) servers.target = ConnectToTarget(options, stop);
    });
    servers.source = Open("source", source);
    if (servers.source.ok()) {
      if (absl::Status read = ReadSourceSettings(servers); !read.ok())
        servers.source = std::move(read);
    }
  }
  if (servers.source.ok() && servers.source->is_standby() && !options.primary.empty())
    ConnectToPrimary(servers);
  CheckMoneyLocale(servers);
  if (!servers.source.ok()) servers.identity = servers.source.status();
  // The names in a SQL_ASCII database need not be valid in any other encoding.
  if (servers.source.ok() && servers.source->Setting("server_encoding") == "SQL_ASCII") {
    UseEncoding(servers, "SQL_ASCII").IgnoreError();  // An error is kept in `servers`.
  }
  return servers;
}

absl::StatusOr<Servers> ConnectToBoth(const Options& options, const std::stop_token& stop) {
  Servers servers = Connect(options, stop);
  RETURN_IF_ERROR(CheckStop(stop));
  RETURN_IF_ERROR(servers.source.status());
  RETURN_IF_ERROR(servers.target.status());
  return servers;
}

std::string NoReplication(const std::string& slot) {
  return absl::StrFormat("the target has no replication of slot \"%s\"", slot);
}

std::string WriterTag(const std::string& system_id, Oid database, const std::string& slot) {
  return absl::StrFormat("pgbarge writer %s %d %s", system_id, database, slot);
}

absl::StatusOr<bool> IsRunning(pg::Connection& target, const state::Replication& replication) {
  ASSIGN_OR_RETURN(const int writer, pg::FindTaggedSession(target, WriterTag(replication)));
  return writer != 0;
}

absl::Status TakeOver(Servers& servers, const std::string& slot, pg::SessionId& holder) {
  RETURN_IF_ERROR(source::LockSlot(servers.slot_server(), slot, holder));
  if (!servers.target.ok() || !servers.identity.ok()) return absl::OkStatus();
  const std::string tag =
      WriterTag(servers.identity->system_id, servers.identity->database_oid, slot);
  pg::Connection& target = *servers.target;
  return pg::Overlap({&target},
                     {[&] { return pg::EndTaggedSessions(target, tag); },
                      [&] { return target.Query(pg::TagSessionSql(tag), {}).status(); }});
}

// Text inside binary values is in the client encoding too, so both ends must use the same one.
// A round trip through UTF-8 changes or rejects some characters, so it is avoided where it can be.
std::string EncodingOfValues(const Servers& servers) {
  const std::string encoding = servers.source->Setting("server_encoding");
  return encoding == servers.target->Setting("server_encoding")
             ? encoding
             : servers.source->Setting("client_encoding");
}

absl::StatusOr<std::string> InEncodingOfValues(Servers& servers, const std::string& text) {
  if (absl::c_all_of(text, absl::ascii_isascii)) return text;
  ASSIGN_OR_RETURN(const pg::Result hex,
                   servers.source->Query("SELECT encode(convert_to($1, $2), 'hex')",
                                         {text, EncodingOfValues(servers)}));
  return absl::HexStringToBytes(hex.front().Text(0));
}

absl::Status UseEncoding(Servers& servers, const std::string& encoding) {
  SetEncoding(servers.source, encoding);
  SetEncoding(servers.target, encoding);
  return servers.source.ok() ? servers.target.status() : servers.source.status();
}

}  // namespace pgbarge::replicator
