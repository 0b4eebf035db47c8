#include "lib/replicator/cutover/pgbouncer.h"

#include <netdb.h>

#include <array>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

// The host's addresses, in figures. All that mean this machine count as one.
std::set<std::string> AddressesOf(const std::string& host) {
  constexpr const char* kThisMachine = "localhost";
  if (host.empty() || host[0] == '/' || host[0] == '@') return {kThisMachine};
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, &freeaddrinfo);
  std::set<std::string> addresses;
  for (const addrinfo* found = first; found != nullptr; found = found->ai_next) {
    std::array<char, NI_MAXHOST> text = {};
    getnameinfo(found->ai_addr, found->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    const std::string address = text.data();
    addresses.insert(address == "127.0.0.1" || address == "::1" ? kThisMachine : address);
  }
  return addresses;
}

// Its columns differ from release to release.
std::string Field(const pg::Result& result, pg::Row row, const char* name) {
  return row.Text(PQfnumber(result.get(), name));
}

}  // namespace

std::string Destination::ToString() const {
  return absl::StrCat(host.empty() ? "the local socket" : host, ":", port, "/", database);
}

bool LeadsTo(const Destination& destination, const pg::Connection& server) {
  std::map<std::string, std::string> ours = server.Parameters();
  if (destination.database != ours["dbname"] || destination.port != ours["port"]) return false;
  if (destination.host == ours["host"]) return true;
  const std::set<std::string> addresses =
      AddressesOf(ours.contains("hostaddr") ? ours["hostaddr"] : ours["host"]);
  return absl::c_any_of(AddressesOf(destination.host),
                        [&](const std::string& address) { return addresses.contains(address); });
}

absl::StatusOr<PgBouncer> PgBouncer::Connect(const std::string& admin,
                                             const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection console,
                   Annotate(pg::Connection::OpenBare({.connection_string = admin,
                                                      .allows_pooler = true,
                                                      .stop = stop,
                                                      .name = "PgBouncer"}),
                            "could not connect to PgBouncer"));
  return PgBouncer(std::move(console));
}

absl::StatusOr<pg::Result> PgBouncer::Ask(const std::string& command) {
  absl::StatusOr<pg::Result> result =
      Annotate(console_.Execute(command), "PgBouncer's " + command + " failed");
  if (result.ok() || IsInterruption(result.status())) return result;
  return WithHint(result.status(),
                  "--pgbouncer must name its database pgbouncer, and one of its admin_users.");
}

absl::StatusOr<PgBouncer::Entries> PgBouncer::List() {
  ASSIGN_OR_RETURN(const pg::Result databases, Ask("SHOW DATABASES"));
  Entries entries;
  for (const pg::Row row : databases.rows()) {
    const std::string name = Field(databases, row, "name");
    if (name == "pgbouncer") continue;
    entries.destinations[name] = {Field(databases, row, "host"), Field(databases, row, "port"),
                                  Field(databases, row, "database")};
    if (Field(databases, row, "paused") == "1") entries.paused.insert(name);
  }
  ASSIGN_OR_RETURN(const pg::Result pools, Ask("SHOW POOLS"));
  for (const pg::Row row : pools.rows()) {
    if (Field(pools, row, "pool_mode") == "session")
      entries.in_session_mode.insert(Field(pools, row, "database"));
  }
  return entries;
}

absl::StatusOr<std::string> PgBouncer::ConfigurationFile() {
  ASSIGN_OR_RETURN(const pg::Result settings, Ask("SHOW CONFIG"));
  for (const pg::Row row : settings.rows()) {
    if (row.Text(0) == "conffile") return row.Text(1);
  }
  return "";
}

absl::Status PgBouncer::Pause(const std::string& entry) {
  return Ask("PAUSE " + pg::QuoteIdentifier(entry)).status();
}

absl::Status PgBouncer::Resume(const std::string& entry) {
  absl::Status status = Ask("RESUME " + pg::QuoteIdentifier(entry)).status();
  return absl::StrContains(status.message(), "is not paused") ? absl::OkStatus() : status;
}

absl::Status PgBouncer::Reload() { return Ask("RELOAD").status(); }

}  // namespace pgbarge::replicator
