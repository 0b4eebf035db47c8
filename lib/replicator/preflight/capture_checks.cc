#include "lib/replicator/preflight/capture_checks.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/capture/install_sql.h"

namespace pgbarge::replicator {
namespace {

bool CanCapture(const capture::Installation& capture, state::Ddl ddl) {
  return ddl != state::Ddl::kOff && capture.CheckUsable(ddl == state::Ddl::kRequire).ok();
}

}  // namespace

Ddl ToOption(state::Ddl ddl) {
  if (ddl == state::Ddl::kAuto) return Ddl::kAuto;
  return ddl == state::Ddl::kRequire ? Ddl::kRequire : Ddl::kOff;
}

void PlanCapture(const Options& options, const Facts& facts, StartPlan& plan) {
  state::Replication& replication = plan.replication;
  for (const state::Ddl ddl : {state::Ddl::kAuto, state::Ddl::kRequire, state::Ddl::kOff}) {
    if (options.ddl == ToOption(ddl)) replication.ddl = ddl;
  }
  // The records that are in the WAL can be read for as long as capture's publication exists.
  if (replication.ddl == state::Ddl::kOff || replication.capture_table != facts.capture.table ||
      !facts.capture.may_use || !facts.is_set_up()) {
    replication.capture_table = 0;
  }
  plan.captures = replication.is_captured() || CanCapture(facts.capture, replication.ddl);
  // A database may get all its tables from its first migration.
  plan.request.may_be_empty = plan.captures && options.excluded_tables.empty();
}

std::string AdministratorSql(const capture::Installation& installation, int source_version) {
  std::string grant = capture::GrantSql(installation.role);
  if (installation.table != 0 && installation.has_triggers) return grant;
  return absl::StrCat(
      "BEGIN;\n",
      installation.has_schema ? capture::DropTriggersSql() + capture::DropSchemaSql() + "\n" : "",
      capture::InstallSql(source_version), grant, "\nCOMMIT;");
}

void CheckCapture(const Facts& facts, const StartPlan& plan, int source_version, bool with_sql,
                  Findings& findings) {
  const capture::Installation& capture = facts.capture;
  const state::Ddl ddl = plan.replication.ddl;
  const absl::Status obstacle = capture.CheckUsable(ddl == state::Ddl::kRequire);
  if (ddl == state::Ddl::kOff || obstacle.ok()) return;
  auto [cause, fix] =
      std::pair<std::string, std::string>(absl::StrSplit(obstacle.message(), "\nHINT: "));
  if (with_sql && fix == capture::kAskAdministrator)
    fix = "Run on the source: " + AdministratorSql(capture, source_version);
  findings.Add(
      {.severity = ddl == state::Ddl::kRequire ? Severity::kBlocker : Severity::kWarning,
       .name = "ddl_not_captured",
       .object = "source",
       .message = absl::StrCat(
           "schema changes are not carried, as ", cause,
           ". pgbarge stops at them, or finds within seconds that a table may be wrong. Its "
           "publication makes SET UNLOGGED fail, and UPDATE once a table has lost its key"),
       .fix = fix});
}

}  // namespace pgbarge::replicator
