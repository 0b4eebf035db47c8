#include "lib/cdc/admin.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/catalog/patterns.h"
#include "lib/cdc/consume/start.h"
#include "lib/cdc/options.h"
#include "lib/pg/quote.h"
#include "lib/pg/sessions.h"
#include "lib/source/option_names.h"
#include "lib/source/prerequisites.h"
#include "lib/source/slot_health.h"
#include "lib/spool/spool.h"

namespace pgbarge::cdc {
namespace {

constexpr const char* kUnreadableSql = R"(
    SELECT 'missing_privilege', format('%s.%s', nspname, relname),
           format('role %I may not read table "%s.%s", which a snapshot or a table sync needs',
                  current_user, nspname, relname),
           format('Run on the source: GRANT SELECT ON %I.%I TO %I;', nspname, relname, current_user)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = ANY ($1) AND NOT has_any_column_privilege(c.oid, 'SELECT'))";

// A consumer's start ends the sessions that have the tag of the slot's readers, so this one has
// another.
absl::StatusOr<pg::Connection> ConnectBeside(const ConsumeOptions& options,
                                             const std::stop_token& stop) {
  StreamOptions stream = {.source = options.source, .network_timeout = options.network_timeout};
  ASSIGN_OR_RETURN(pg::Connection source, ConnectAsConsumer(stream, stop));
  RETURN_IF_ERROR(source.Run("SET lock_timeout = '2s'"));
  return source;
}

absl::Status CheckSource(pg::Connection& source, const ConsumeOptions& options,
                         source::Findings& findings) {
  ASSIGN_OR_RETURN(const ConsumerPlan plan, PlanConsumer(source, options, findings));
  findings.Block("replication_connection", "source",
                 source::IdentifySystem(source.options()).status());
  std::set<Oid> tables = source::OidsOf(plan.changes.to_publish);
  if (plan.publication.existing) {
    ASSIGN_OR_RETURN(const auto survey,
                     source::SurveyLeaves(source, plan.publication.existing->oid));
    for (const auto& [oid, table] : survey->tables) tables.insert(table.sent_as);
  }
  RETURN_IF_ERROR(findings.AddRows(
      plan.takes_snapshot ? source::Severity::kBlocker : source::Severity::kWarning, source,
      kUnreadableSql, {pg::ArrayLiteral(tables)}));
  return source::CheckFailover(source, options.slot, findings).status();
}

absl::Status CheckKnown(const ConsumerPlan& plan, const std::string& slot) {
  if (plan.record.exists() || plan.record.has_slot) return absl::OkStatus();
  return absl::NotFoundError(absl::StrFormat("the source knows no stream with slot \"%s\"", slot));
}

absl::Status MeasureLag(pg::Connection& source, const std::string& slot, absl::Duration patience,
                        ConsumerStatus& status, source::Findings& findings) {
  const absl::Time start = MonotonicNow();
  ASSIGN_OR_RETURN(source::SlotLsns lsns, source::ReadSlotLsns(source, slot));
  const Lsn goal = lsns.current_wal;
  while (status.running && lsns.confirmed < goal && MonotonicNow() < start + patience) {
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(100), source.stop()));
    ASSIGN_OR_RETURN(lsns, source::ReadSlotLsns(source, slot));
  }
  if (lsns.confirmed >= goal) status.lag = MonotonicNow() - start;
  status.position = lsns.confirmed;
  status.lag_bytes = source::BytesBetween(lsns.confirmed, lsns.current_wal);
  status.retained_wal_bytes = source::BytesBetween(lsns.restart, lsns.current_wal);
  status.safe_wal_bytes = lsns.safe_wal_size;
  source::CheckSafeWalSize(slot, lsns, findings);
  return Store(source::CheckFailover(source, slot, findings), status.survives_promotion);
}

// Returns the names under which the consumer's tables are sent, by OID.
std::map<Oid, std::string> SentNames(const std::map<Oid, source::SurveyedTable>& tables,
                                     const ConsumerPlan& plan) {
  std::map<Oid, std::string> names;
  for (const auto& [oid, table] : tables) {
    if (!plan.leaves_out_outbox() || table.name.schema != catalog::kOutboxSchema)
      names[table.sent_as] = table.name.Unquoted();
  }
  return names;
}

absl::StatusOr<ConsumerStatus> InspectConsumer(const ConsumeOptions& options,
                                               absl::Duration patience,
                                               const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckOptions(options));
  ASSIGN_OR_RETURN(pg::Connection source, ConnectBeside(options, stop));
  source::Findings findings;
  ASSIGN_OR_RETURN(const ConsumerPlan plan, PlanConsumer(source, options, findings));
  RETURN_IF_ERROR(CheckKnown(plan, options.slot));
  const ConsumerState& state = plan.record.state;
  ASSIGN_OR_RETURN(const int reader,
                   pg::FindTaggedSession(source, source::ReaderTag(options.slot)));
  ConsumerStatus status = {.running = reader != 0,
                           .publication = plan.publication.name,
                           .ddl = state.ddl,
                           .is_captured = state.capture_table != 0 && plan.capture.has_triggers};
  if (plan.publication.existing) {
    ASSIGN_OR_RETURN(const auto survey,
                     source::SurveyLeaves(source, plan.publication.existing->oid));
    for (const auto& [oid, name] : SentNames(survey->tables, plan)) {
      ++status.tables;
      if (state.owes_snapshot || state.pending.contains(oid)) status.pending_tables.push_back(name);
    }
  }
  if (plan.slot && plan.slot->in_this_database && !plan.slot->invalidated) {
    RETURN_IF_ERROR(MeasureLag(source, options.slot, patience, status, findings));
  }
  status.findings = findings.Sorted();
  // A running consumer has the slots that it needs.
  std::erase_if(status.findings, [&](const source::Finding& finding) {
    return finding.severity == source::Severity::kNote ||
           (status.running && finding.name == "no_free_slot");
  });
  return status;
}

absl::StatusOr<std::vector<std::string>> RequestTables(const ConsumeOptions& options,
                                                       const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckOptions(options));
  ASSIGN_OR_RETURN(pg::Connection source, ConnectBeside(options, stop));
  source::Findings findings;
  ASSIGN_OR_RETURN(
      const ConsumerPlan plan,
      PlanConsumer(source,
                   {.source = options.source, .slot = options.slot, .accept_publication = true},
                   findings));
  RETURN_IF_ERROR(CheckKnown(plan, options.slot));
  if (catalog::SplitPatterns(options.tables).empty()) {
    return absl::InvalidArgumentError(
        "--tables is missing; name the tables to send again, or give '*.*' for all");
  }
  RETURN_IF_ERROR(findings.ToStatus());
  ASSIGN_OR_RETURN(const auto survey, source::SurveyLeaves(source, plan.publication.existing->oid));
  const std::map<Oid, std::string> names = SentNames(survey->tables, plan);
  ASSIGN_OR_RETURN(
      const std::set<Oid> tables,
      source::SelectTables(source, {options.tables, options.excluded_tables},
                           CollectSet(names, [](const auto& entry) { return entry.first; }),
                           &findings));
  RETURN_IF_ERROR(findings.ToStatus());
  RETURN_IF_ERROR(plan.record.Request(source, tables));
  return Collect(tables, [&](Oid oid) { return names.at(oid); });
}

}  // namespace

absl::StatusOr<std::vector<source::Finding>> Check(const ConsumeOptions& options,
                                                   const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::StatusOr<std::vector<source::Finding>> {
    RETURN_IF_ERROR(CheckOptions(options));
    source::Findings findings;
    findings.Block("spill_directory", options.spill_directory,
                   spool::Spool::Open(options.memory_limit, options.spill_directory).status());
    absl::StatusOr<pg::Connection> source = ConnectBeside(options, stop);
    findings.Block("unreachable", "source",
                   source.ok() ? CheckSource(*source, options, findings) : source.status());
    RETURN_IF_ERROR(CheckStop(stop));
    return findings.Sorted();
  });
}

absl::StatusOr<ConsumerStatus> Inspect(const ConsumeOptions& options, absl::Duration patience,
                                       const std::stop_token& stop) {
  return source::InTermsOf(options, [&] { return InspectConsumer(options, patience, stop); });
}

absl::StatusOr<std::vector<std::string>> Recopy(const ConsumeOptions& options,
                                                const std::stop_token& stop) {
  return source::InTermsOf(options, [&] { return RequestTables(options, stop); });
}

}  // namespace pgbarge::cdc
