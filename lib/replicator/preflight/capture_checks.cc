#include "lib/replicator/preflight/capture_checks.h"

#include "absl/strings/str_format.h"
#include "lib/capture/install_sql.h"

namespace pgbarge::replicator {
namespace {

bool CanCapture(const capture::Installation& capture, state::Ddl ddl) {
  if (ddl == state::Ddl::kOff || capture.is_standby) return false;
  if (capture.has_schema) return capture.table != 0 && capture.has_triggers && capture.may_use;
  return capture.may_install && (capture.shared_publication.empty() || ddl == state::Ddl::kRequire);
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
  if (ddl == state::Ddl::kOff || CanCapture(capture, ddl)) return;
  std::string cause = absl::StrFormat("role \"%s\" may not create event triggers", capture.role);
  std::string fix = with_sql
                        ? "Run on the source: " + AdministratorSql(capture, source_version)
                        : "Have a superuser run the SQL that pgbarge check --capture-sql prints.";
  if (capture.is_standby) {
    cause = "the source is a standby";
    fix = "Give its primary as --source, or pass --ddl=off.";
  } else if (capture.has_schema) {
    cause = capture.table != 0 && capture.has_triggers
                ? absl::StrFormat("role \"%s\" may not use the source's capture", capture.role)
                : "schema pgbarge_capture on the source is incomplete, or its event triggers are "
                  "disabled";
  } else if (capture.may_install) {
    cause = absl::StrFormat(
        "publication \"%s\" has all tables, and a subscription to it would fail on those of schema "
        "pgbarge_capture",
        capture.shared_publication);
    fix = "If it is to have no subscription, pass --ddl=require.";
  }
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
