#include <iostream>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "cmd/cli/text.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "cmd/pgbarge/report.h"
#include "gflags/gflags.h"
#include "lib/base/status.h"
#include "lib/replicator/migration.h"

DEFINE_bool(repair, false,
            "Write the rows that differ, and record each in table pgbarge.conflicts. It then exits "
            "with 0 if all tables are equal or repaired.");
DEFINE_uint64(max_rate, 0,
              "The most rows that each server reads in a second, roughly. 0 means no limit.");
DEFINE_uint64(max_keys, 20, "How many keys to print for each table. All differences are counted.");

namespace pgbarge::cli {
namespace {

using replicator::RowDifference;
using replicator::TableVerdict;
using replicator::Verdict;

const char* KindName(RowDifference::Kind kind) {
  if (kind == RowDifference::Kind::kMissing) return "missing";
  return kind == RowDifference::Kind::kExtra ? "extra" : "changed";
}

size_t CountUnequal(const Verdict& verdict) {
  return absl::c_count_if(
      verdict.tables, [](const auto& table) { return !table.is_equal() && !table.is_repaired; });
}

Json TableJson(const TableVerdict& table) {
  Json rows = Json::array();
  for (const RowDifference& row : table.rows) {
    rows.push_back({{"kind", KindName(row.kind)}, {"key", row.key}});
  }
  return {{"name", table.name},
          {"equal", table.is_equal()},
          {"repaired", table.is_repaired},
          {"problem", table.problem.empty() ? Json() : Json(table.problem)},
          {"source_rows", table.source_rows},
          {"target_rows", table.target_rows},
          {"missing", table.missing},
          {"extra", table.extra},
          {"changed", table.changed},
          {"rows", rows}};
}

Json VerdictJson(const Verdict& verdict) {
  Json tables = Json::array();
  for (const TableVerdict& table : verdict.tables) tables.push_back(TableJson(table));
  return {{"ok", CountUnequal(verdict) == 0},
          {"position", ToJson(verdict.position.value_or(Lsn()))},
          {"changes_waiting", verdict.changes_waiting},
          {"large_objects_waiting", verdict.large_objects_waiting},
          {"tables", tables}};
}

void PrintDifferences(const TableVerdict& table) {
  if (!table.problem.empty()) {
    std::cout << Printable(table.name)
              << (FLAGS_repair ? " is left as it is: " : " could not be compared: ")
              << table.problem << "\n\n";
    return;
  }
  if (table.is_repaired) {
    std::cout << absl::StreamFormat("Repaired %s: inserted %d, deleted %d, changed %d.\n",
                                    Printable(table.name), table.missing, table.extra,
                                    table.changed);
    return;
  }
  std::cout << absl::StreamFormat("%s has %s on the source, and %s on the target:\n",
                                  Printable(table.name), Count(table.source_rows, "row"),
                                  Count(table.target_rows, "row"));
  std::cout << absl::StreamFormat("%d missing from the target, %d extra there, %d changed\n",
                                  table.missing, table.extra, table.changed);
  for (const RowDifference& row : table.rows) {
    std::cout << absl::StreamFormat("  %-9s%s\n", KindName(row.kind), Printable(row.key));
  }
  if (const uint64_t all = table.missing + table.extra + table.changed; all > table.rows.size()) {
    std::cout << "  and " << all - table.rows.size() << " more; --max-keys shows more\n";
  }
  std::cout << "\n";
}

void PrintText(const Verdict& verdict) {
  uint64_t rows = 0;
  for (const TableVerdict& table : verdict.tables) {
    rows += table.source_rows;
    if (!table.is_equal()) PrintDifferences(table);
  }
  const size_t unequal = CountUnequal(verdict);
  std::cout << absl::StreamFormat(
      "Compared %s in %s%s: %s.\n", Count(rows, "row"), Count(verdict.tables.size(), "table"),
      verdict.position ? " as of " + verdict.position->ToString() : "",
      unequal == 0 ? (FLAGS_repair ? "all are equal now" : "all are equal")
                   : Count(unequal, "table") + (unequal == 1 ? " differs" : " differ"));
  if (verdict.large_objects_waiting > 0) {
    std::cout << "The source has changed " << Count(verdict.large_objects_waiting, "large object")
              << " since the copy, which cutover will send.\n";
  }
  if (verdict.changes_waiting) {
    std::cout << "The source has changes that are not applied yet, and replicate is not running.\n"
              << (unequal == 0 ? "" : "They may be the cause: start it, and verify again.\n");
  }
}

absl::Status RunVerify(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const absl::Duration timeout, TimeoutFromFlags());
  ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
  const absl::StatusOr<Verdict> verdict = replicator::Verify(options,
                                                             {.most_keys = FLAGS_max_keys,
                                                              .timeout = timeout,
                                                              .repair = FLAGS_repair,
                                                              .rows_per_second = FLAGS_max_rate},
                                                             stop);
  RETURN_IF_ERROR(FailIfStopped(verdict.status(), "nothing is verified"));
  FLAGS_json ? PrintJson(VerdictJson(*verdict)) : PrintText(*verdict);
  return CountUnequal(*verdict) == 0
             ? absl::OkStatus()
             : WithHint(absl::AlreadyExistsError("the target differs from the source"),
                        FLAGS_repair ? "Remove the causes above, and run again."
                                     : "pgbarge verify --repair writes the rows that differ, and "
                                       "pgbarge recopy --tables=NAME copies a whole table again.");
}

}  // namespace

Command VerifyCommand() {
  return {
      .name = "verify",
      .headline = "Compares every row, and prints the keys that differ.",
      .summary =
          "Compares every row of the replicated tables, prints the keys that differ, and exits "
          "with 3 if there are any. While replicate runs, the source may be written: both sides "
          "are then compared as of one LSN.",
      .example = "pgbarge verify --source=postgresql://old/shop --target=postgresql://new/shop",
      .flags = {{"source", "URI"},
                {"primary", "URI"},
                {"target", "URI"},
                {"slot", "NAME"},
                {"tables", "PATTERNS",
                 "Compare only these: comma-separated patterns, as for pg_dump --table."},
                {"exclude_tables", "PATTERNS"},
                {"jobs", "COUNT"},
                {"timeout", "TIME", "How long to wait for both sides to stand at one LSN."},
                {"max_keys", "COUNT"},
                {"max_rate", "ROWS"},
                {"repair", ""},
                {"network_timeout", "TIME", kGiveUpOnSilence},
                {"json", ""}},
      .run = &RunVerify};
}

}  // namespace pgbarge::cli
