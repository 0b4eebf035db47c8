#include "lib/replicator/cutover/switch_plan.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/connection_string.h"

namespace pgbarge::replicator {
namespace {

absl::StatusOr<Destinations> ChooseEntries(const Destinations& all, const PgBouncerOptions& options,
                                           const pg::Connection& source) {
  const std::string known = ListSome(Collect(
      all, [](const auto& entry) { return entry.first + " (" + entry.second.ToString() + ")"; }));
  Destinations chosen;
  for (const std::string& name : options.databases) {
    if (!all.contains(name)) {
      return Refusal(absl::StrFormat("PgBouncer has no database \"%s\"; it has %s", name, known),
                     "Check --pgbouncer-databases.");
    }
    chosen[name] = all.at(name);
  }
  for (const auto& [name, destination] : all) {
    if (options.databases.empty() && LeadsTo(destination, source)) chosen[name] = destination;
  }
  if (!chosen.empty()) return chosen;
  return Refusal(
      "none of PgBouncer's databases leads to the source; it has " +
          (known.empty() ? "none" : known),
      "If it knows the source by another address, name them with --pgbouncer-databases. If "
      "it has been switched already, there is nothing to do.");
}

}  // namespace

absl::Status CheckPgBouncerOptions(const PgBouncerOptions& options, bool is_dry_run) {
  RETURN_IF_ERROR(Annotate(pg::CheckConnectionString(options.admin), "--pgbouncer"));
  if (!is_dry_run && absl::StripAsciiWhitespace(options.switch_command).empty()) {
    return absl::InvalidArgumentError(
        "--pgbouncer needs --switch-command, which points PgBouncer's file at the target");
  }
  if (!options.target_address.empty() && options.target_address.find(':') == std::string::npos) {
    return absl::InvalidArgumentError(
        "--pgbouncer-target: give HOST:PORT, as PgBouncer's file will have them");
  }
  if (options.pause_timeout > absl::ZeroDuration()) return absl::OkStatus();
  return absl::InvalidArgumentError("--pause-timeout: give a time above zero, such as 10s");
}

absl::StatusOr<SwitchRecord> PlanSwitch(PgBouncer& pgbouncer, const PgBouncerOptions& options,
                                        Servers& servers, Findings& findings) {
  ASSIGN_OR_RETURN(const PgBouncer::Entries entries, pgbouncer.List());
  ASSIGN_OR_RETURN(const std::string file, pgbouncer.ConfigurationFile());
  SwitchRecord record = {.admin = options.admin,
                         .source = servers.source->options().connection_string,
                         .target = servers.target->options().connection_string,
                         .client_encoding = servers.source->Setting("client_encoding"),
                         .revert_command = options.revert_command,
                         .files = ReadConfigurationFiles(file)};
  ASSIGN_OR_RETURN(record.destinations,
                   ChooseEntries(entries.destinations, options, *servers.source));
  for (const auto& [name, destination] : record.destinations) {
    if (entries.paused.contains(name)) {
      return Refusal(absl::StrFormat("PgBouncer's database \"%s\" is paused already", name),
                     "Find out by whom, and run in its console: RESUME " + name + ";");
    }
    // This proves that the user is an administrator.
    RETURN_IF_ERROR(pgbouncer.Resume(name));
    if (!entries.in_session_mode.contains(name)) continue;
    findings.Warn("session_pooling", name,
                  absl::StrFormat("PgBouncer pools \"%s\" by session, so its pause waits until "
                                  "every client has disconnected",
                                  name),
                  "Use pool_mode = transaction, unless sessions are shorter than --pause-timeout.");
  }
  if (record.files.empty() && record.revert_command.empty()) {
    findings.Warn("switch_not_revertible", "pgbouncer",
                  absl::StrFormat("a switch that fails could not be undone, as this process cannot "
                                  "write back PgBouncer's file \"%s\", or one that it includes",
                                  file),
                  "Give a --revert-command, which points the file at the source again.");
  }
  return record;
}

absl::Status CheckSwitched(PgBouncer& pgbouncer, const PgBouncerOptions& options,
                           const SwitchRecord& record, const pg::Connection& target) {
  ASSIGN_OR_RETURN(PgBouncer::Entries entries, pgbouncer.List());
  for (const auto& [name, before] : record.destinations) {
    const Destination& now = entries.destinations[name];
    const bool is_target = options.target_address.empty()
                               ? LeadsTo(now, target)
                               : absl::StrCat(now.host, ":", now.port) == options.target_address &&
                                     now.database == target.Parameters()["dbname"];
    if (is_target && now != before) continue;
    return Refusal(absl::StrFormat("after --switch-command and RELOAD, PgBouncer's database \"%s\" "
                                   "leads to %s, and not to the target",
                                   name, now.port.empty() ? "nothing" : now.ToString()),
                   "Check the command. If PgBouncer knows the target by that address, give it as "
                   "--pgbouncer-target.");
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
