#include "lib/base/status.h"

#include <algorithm>
#include <iostream>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cmd/cli/flags.h"
#include "cmd/cli/text.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/connection_flags.h"
#include "cmd/pgbarge/progress/view.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "cmd/pgbarge/report.h"
#include "cmd/pgbarge/stream_flags.h"
#include "lib/base/byte_size.h"
#include "lib/base/collect.h"
#include "lib/replicator/migration.h"

DEFINE_bool(
    check, false,
    "Exit with 1 unless it runs, lags less than --max-lag, and no finding needs attention.");
DEFINE_string(max_lag, "60s", "The most lag that --check allows, once the copy is over.");

namespace pgbarge::cli {
namespace {

using replicator::StatusReport;
using replicator::TableProgress;
using State = TableProgress::State;

constexpr size_t kMaxTables = 10;
constexpr size_t kMaxFindingsOfAKind = 5;

const char* StateName(State state) {
  if (state == State::kWaiting) return "waiting";
  return state == State::kCopying ? "copying" : "copied";
}

const char* DdlName(replicator::Ddl ddl) {
  if (ddl == replicator::Ddl::kAuto) return "auto";
  return ddl == replicator::Ddl::kRequire ? "require" : "off";
}

Json StatusJson(const StatusReport& report) {
  Json tables = Json::array();
  for (const TableProgress& table : report.tables) {
    tables.push_back({{"name", table.name},
                      {"state", StateName(table.state)},
                      {"rows", table.rows},
                      {"bytes", table.bytes},
                      {"fraction", table.fraction}});
  }
  return {{"slot", FLAGS_slot},
          {"phase", report.knows_target ? Json(PhaseName(report.phase)) : Json()},
          {"running", report.running},
          {"reconnecting", report.reconnecting},
          {"stopped_at", report.stopped_at ? Json(absl::FormatTime("%FT%TZ", *report.stopped_at,
                                                                   absl::UTCTimeZone()))
                                           : Json()},
          {"stop_reason", report.stop_reason.empty() ? Json() : Json(report.stop_reason)},
          {"position", ToJson(report.position)},
          {"lag_bytes", OrNull(report.lag_bytes)},
          {"lag_seconds", report.lag ? Json(absl::ToDoubleSeconds(*report.lag)) : Json()},
          {"retained_wal_bytes", OrNull(report.retained_wal_bytes)},
          {"safe_wal_bytes", OrNull(report.safe_wal_bytes)},
          {"survives_promotion", OrNull(report.survives_promotion)},
          {"ddl", DdlName(report.ddl)},
          {"ddl_captured", report.is_captured},
          {"conflicts", report.conflicts},
          {"steps_left", report.steps_left},
          {"tables", tables},
          {"findings", ToJson(report.findings)}};
}

void PrintField(absl::string_view label, absl::string_view value) {
  std::cout << absl::StreamFormat("%-14s%s\n", label,
                                  absl::StrReplaceAll(value, {{"\n", "\n              "}}));
}

std::string Activity(const StatusReport& report) {
  if (report.running) return "running";
  if (report.reconnecting) return "reconnecting";
  if (!report.knows_target) return "unknown, as the target cannot be reached";
  if (report.stopped_at) {
    return absl::StrCat("not running, since ",
                        absl::FormatTime("%F %T %Z", *report.stopped_at, absl::LocalTimeZone()));
  }
  return report.phase == replicator::Phase::kFinished
             ? "not running"
             : "not running: it was killed, or lost its connection to the target";
}

std::string SizeOrUnknown(const std::optional<uint64_t>& bytes) {
  return bytes ? FormatByteSize(*bytes) : "unknown";
}

void PrintTables(std::vector<TableProgress> tables) {
  const size_t all = tables.size();
  std::erase_if(tables, [](const TableProgress& table) { return table.state == State::kCopied; });
  PrintField("Tables:", tables.empty()
                            ? absl::StrCat(all)
                            : absl::StrFormat("%d of %d copied", all - tables.size(), all));
  absl::c_stable_partition(tables, [](const auto& t) { return t.state == State::kCopying; });
  const size_t hidden = tables.size() - std::min(tables.size(), kMaxTables);
  tables.resize(tables.size() - hidden);
  int name_width = 0;
  for (const TableProgress& table : tables) name_width = std::max(name_width, Width(table.name));
  for (const TableProgress& table : tables) {
    std::cout << "  " << FitName(table.name, std::min(name_width, 40)) << "  "
              << (table.state == State::kWaiting
                      ? "waiting"
                      : absl::StrFormat("%s, %s, %s", Percent(table.fraction),
                                        Count(table.rows, "row"), FormatByteSize(table.bytes)))
              << "\n";
  }
  if (hidden > 0) std::cout << "  and " << hidden << " more\n";
}

void PrintSlot(const StatusReport& report) {
  PrintField("Lag:", absl::StrCat(SizeOrUnknown(report.lag_bytes),
                                  report.lag ? ", " + FormatSpan(*report.lag) : ""));
  PrintField(
      "Retained WAL:",
      absl::StrCat(SizeOrUnknown(report.retained_wal_bytes),
                   report.safe_wal_bytes
                       ? ", with room for " + FormatByteSize(*report.safe_wal_bytes) + " more"
                       : ""));
  if (report.survives_promotion) {
    PrintField("Failover:", *report.survives_promotion ? "the slot would survive a promotion"
                                                       : "the slot would not survive a promotion");
  }
}

void PrintTarget(const StatusReport& report) {
  PrintField(
      "Conflicts:",
      absl::StrCat(report.conflicts, report.conflicts > 0 ? ", in table pgbarge.conflicts" : ""));
  PrintField("DDL:", absl::StrCat(report.is_captured ? "carried" : "not carried",
                                  " (--ddl=", DdlName(report.ddl), ")"));
  PrintTables(report.tables);
  if (report.steps_left > 0) {
    PrintField("Steps left:", absl::StrCat(report.steps_left, ", for the schema and its indexes"));
  }
}

void PrintText(const StatusReport& report) {
  PrintField("Slot:", FLAGS_slot);
  if (report.knows_target) {
    PrintField("Phase:",
               report.phase == replicator::Phase::kFinished
                   ? "finished, by a cutover. For reverse replication, swap --source and --target."
                   : absl::StrReplaceAll(PhaseName(report.phase), {{"_", " "}}));
  }
  PrintField("Replicate:", Activity(report));
  if (!report.running && !report.stop_reason.empty()) PrintField("Reason:", report.stop_reason);
  if (report.position != Lsn()) PrintField("Position:", report.position.ToString());
  if (report.phase != replicator::Phase::kFinished || report.lag_bytes) PrintSlot(report);
  if (report.knows_target) PrintTarget(report);
  if (!report.findings.empty()) std::cout << "\n";
  PrintFindings(report.findings, kMaxFindingsOfAKind);
}

absl::Status CheckHealth(const StatusReport& report, absl::Duration max_lag) {
  std::vector<std::string> problems;
  if (!report.running && report.phase != replicator::Phase::kFinished)
    problems.push_back("replicate is " + Activity(report));
  if (report.phase == replicator::Phase::kReplicating && report.lag > max_lag)
    problems.push_back("the lag is " + FormatSpan(*report.lag));
  if (const size_t count = absl::c_count_if(report.findings, replicator::NeedsAttention);
      count > 0) {
    problems.push_back(Count(count, "finding") +
                       (count == 1 ? " needs attention" : " need attention"));
  }
  return problems.empty() ? absl::OkStatus()
                          : absl::FailedPreconditionError(absl::StrJoin(problems, "; "));
}

// A stream's figures in the report of a replication, which has the same for its slot.
StatusReport AsReport(const cdc::ConsumerStatus& stream) {
  return {.phase = stream.pending_tables.empty() ? replicator::Phase::kReplicating
                                                 : replicator::Phase::kCopying,
          .running = stream.running,
          .tables = Collect(stream.pending_tables,
                            [](const std::string& name) { return TableProgress{.name = name}; }),
          .position = stream.position,
          .lag_bytes = stream.lag_bytes,
          .lag = stream.lag,
          .retained_wal_bytes = stream.retained_wal_bytes,
          .findings = stream.findings,
          .ddl = stream.ddl,
          .is_captured = stream.is_captured,
          .safe_wal_bytes = stream.safe_wal_bytes,
          .survives_promotion = stream.survives_promotion};
}

void PrintStream(const cdc::ConsumerStatus& stream) {
  const StatusReport report = AsReport(stream);
  if (FLAGS_json) {
    Json json = StatusJson(report);
    for (const char* key : {"reconnecting", "stopped_at", "stop_reason", "conflicts", "steps_left"})
      json.erase(key);
    json.update(
        {{"stream", true}, {"publication", stream.publication}, {"table_count", stream.tables}});
    return PrintJson(json);
  }
  PrintField("Slot:", FLAGS_slot);
  PrintField("Stream:", stream.running ? "running" : "not running");
  PrintField("Publication:", Printable(stream.publication));
  if (stream.position != Lsn()) PrintField("Position:", stream.position.ToString());
  PrintSlot(report);
  PrintField("DDL:", absl::StrCat(stream.is_captured ? "captured" : "not captured",
                                  " (--ddl=", DdlName(stream.ddl), ")"));
  PrintField("Tables:",
             absl::StrCat(stream.tables, report.tables.empty()
                                             ? ""
                                             : absl::StrCat(", of which ", report.tables.size(),
                                                            " have rows to send")));
  for (size_t i = 0; i < std::min(kMaxTables, report.tables.size()); ++i)
    std::cout << "  " << Printable(report.tables[i].name) << "\n";
  if (!report.findings.empty()) std::cout << "\n";
  PrintFindings(report.findings, kMaxFindingsOfAKind);
}

// The source keeps no time for a slot's LSN, so the lag is measured by waiting for the stream.
absl::Status RunStreamStatus(absl::Duration max_lag, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const cdc::ConsumeOptions options, ConsumeOptionsFromFlags());
  const absl::StatusOr<cdc::ConsumerStatus> stream =
      cdc::Inspect(options, FLAGS_check ? max_lag : absl::Seconds(2), stop);
  RETURN_IF_ERROR(FailIfStopped(OrMissingTarget(stream.status()), "nothing is checked"));
  PrintStream(*stream);
  if (!FLAGS_check) return absl::OkStatus();
  if (!stream->running) return absl::FailedPreconditionError("stream is not running");
  if (absl::c_any_of(stream->findings, EndangersStream))
    return absl::FailedPreconditionError("a finding needs attention");
  return stream->lag ? absl::OkStatus()
                     : absl::FailedPreconditionError("the lag is above " + FormatSpan(max_lag));
}

absl::Status RunStatus(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const absl::Duration max_lag,
                   Annotate(ParseDuration(FLAGS_max_lag), "--max-lag"));
  if (MayBeStream()) return RunStreamStatus(max_lag, stop);
  ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
  const absl::StatusOr<StatusReport> report = replicator::Inspect(options, stop);
  RETURN_IF_ERROR(FLAGS_check ? FailIfStopped(report.status(), "nothing is checked")
                              : report.status());
  FLAGS_json ? PrintJson(StatusJson(*report)) : PrintText(*report);
  return FLAGS_check ? CheckHealth(*report, max_lag) : absl::OkStatus();
}

}  // namespace

Command StatusCommand() {
  return {.name = "status",
          .headline = "Shows how far a replication or a stream is, and whether it runs.",
          .summary =
              "Shows the phase, whether replicate is running and why it last stopped, the copy's "
              "progress, the lag, the WAL that the slot retains, conflicts, and what is not "
              "replicated. It changes nothing, and without --check exits with 0 whenever it could "
              "report. Without a target, it reports on a stream.",
          .example = "pgbarge status --source=postgresql://old/shop --target=postgresql://new/shop",
          .flags = {{"source", "URI"},
                    {"primary", "URI"},
                    {"target", "URI"},
                    {"slot", "NAME"},
                    {"network_timeout", "TIME", kGiveUpOnSilence},
                    {"check", ""},
                    {"max_lag", "TIME"},
                    {"json", ""}},
          .run = &RunStatus};
}

}  // namespace pgbarge::cli
