#include "lib/replicator/run/initial_copy.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/replicator/preflight/database_properties.h"
#include "lib/replicator/run/lasting_errors.h"
#include "lib/replicator/setup/add_tables.h"
#include "lib/replicator/unpublished/stages.h"
#include "lib/state/objects.h"
#include "lib/tablesync/copy.h"
#include "lib/tablesync/ddl_runner.h"
#include "lib/tablesync/outdated_ddl.h"

namespace pgbarge::replicator {
namespace {

using state::Stage;

// The closing summary: what each part took of time, and of the target's disk and WAL.
class CopySummary {
 public:
  explicit CopySummary(pg::Connection& target) : target_(target) {}

  absl::Status Measure(absl::string_view part, absl::FunctionRef<absl::Status()> work) {
    if (lines_.empty()) {
      ASSIGN_OR_RETURN(first_, Read());
      last_ = first_;
    }
    RETURN_IF_ERROR(work());
    ASSIGN_OR_RETURN(const Reading now, Read());
    lines_ += Line(part, std::exchange(last_, now), now);
    return absl::OkStatus();
  }

  std::string ToString() const {
    return absl::StrCat(absl::StrFormat("\n  %-14s%9s%12s%12s", "", "seconds", "on disk", "WAL"),
                        lines_, Line("total", first_, last_));
  }

 private:
  struct Reading {
    absl::Time time;
    int64_t size = 0;
    int64_t wal = 0;
  };

  absl::StatusOr<Reading> Read() {
    ASSIGN_OR_RETURN(const pg::Result now, target_.Query(R"(
        SELECT pg_database_size(current_database()), pg_current_wal_insert_lsn() - '0/0')",
                                                         {}));
    return Reading{MonotonicNow(), now.front().Int(0), now.front().Int(1)};
  }

  static std::string Line(absl::string_view part, const Reading& from, const Reading& to) {
    return absl::StrFormat("\n  %-14s%9.1f%12s%12s", part,
                           absl::ToDoubleSeconds(to.time - from.time),
                           FormatByteSize(std::max<int64_t>(to.size - from.size, 0)),
                           FormatByteSize(to.wal - from.wal));
  }

  pg::Connection& target_;
  Reading first_;
  Reading last_;
  std::string lines_;
};

std::string DescribeTotals(const tablesync::CopyProgress::Totals& totals) {
  state::CopyCounts total;
  for (const auto& [oid, table] : totals.tables) {
    total.rows += table.counts.rows;
    total.bytes += table.counts.bytes;
  }
  return absl::StrFormat("copied %d table(s): %d rows, %s", totals.tables.size(), total.rows,
                         FormatByteSize(total.bytes));
}

}  // namespace

absl::StatusOr<RowCopy> PlanRowCopy(const Options& options, Servers& servers, const StartPlan& plan,
                                    ProgressTracker& progress) {
  const source::Publication& publication = *plan.request.existing;
  RowCopy copy = {MakeCopyContext(options, servers, plan.replication),
                  {.publication = plan.replication.publication,
                   .has_all_actions = publication.has_all_actions(),
                   .split_size = options.split_size,
                   .is_captured = plan.replication.is_captured()}};
  copy.context.copy_progress = &progress.copy_progress();
  const std::string encoding = EncodingOfValues(servers);
  if (std::exchange(copy.context.source.client_encoding, encoding) != encoding) {
    ASSIGN_OR_RETURN(copy.options.publication,
                     InEncodingOfValues(servers, copy.options.publication));
  }
  copy.context.target.client_encoding = encoding;
  return copy;
}

absl::Status CreateLaterTables(const Options& options, Servers& servers, const StartPlan& plan,
                               ProgressTracker& progress) {
  ASSIGN_OR_RETURN(const std::vector<state::Step> steps,
                   state::ListSteps(*servers.target, options.slot));
  tablesync::CopyContext context = MakeCopyContext(options, servers, plan.replication);
  context.copy_progress = &progress.copy_progress();
  return tablesync::RunSteps(context, steps, Stage::kSchema, Stage::kSchema);
}

absl::Status FinishCopy(const Options& options, Servers& servers, const StartPlan& plan,
                        ProgressTracker& progress, absl::FunctionRef<absl::Status()> catch_up) {
  ASSIGN_OR_RETURN(std::vector<state::Step> steps, state::ListSteps(*servers.target, options.slot));
  tablesync::CopyProgress::Totals start = {
      .steps = static_cast<uint64_t>(absl::c_count_if(steps, IsLeftOfCopy))};
  ASSIGN_OR_RETURN(const state::Tables tables, state::ListTables(*servers.target, options.slot));
  for (const auto& [oid, table] : tables) {
    if (table.pending) start.tables[oid].name = table.name.Unquoted();
  }
  if (start.steps == 0 && start.tables.empty()) return absl::OkStatus();
  // The copy's own session has to have the new settings too, as the user's functions may rely on
  // them.
  ASSIGN_OR_RETURN(
      const bool has_new_settings,
      CarrySettings(servers, plan.replication, [](const Finding& /*setting*/) { return true; }));
  if (has_new_settings) return Outdated("the target's database has new settings");
  progress.copy_progress().With([&](tablesync::CopyProgress::Totals& totals) { totals = start; });

  tablesync::CopyContext context = MakeCopyContext(options, servers, plan.replication);
  context.copy_progress = &progress.copy_progress();
  CopySummary summary(*servers.target);
  const auto run = [&](absl::string_view part, Phase phase, Stage first, Stage last) {
    progress.SetPhase(phase);
    return summary.Measure(part, [&] { return tablesync::RunSteps(context, steps, first, last); });
  };
  const auto load = [&] {
    RETURN_IF_ERROR(run("schema", Phase::kCopying, Stage::kSchema, Stage::kSchema));
    RETURN_IF_ERROR(summary.Measure("rows", [&] {
      RETURN_IF_ERROR(FillExtensionTables(servers, plan.replication));
      ASSIGN_OR_RETURN(const RowCopy copy, PlanRowCopy(options, servers, plan, progress));
      return tablesync::CopyTables(copy.context, copy.options);
    }));
    RETURN_IF_ERROR(tablesync::FollowRenames(*servers.target, options.slot, steps));
    RETURN_IF_ERROR(run("indexes", Phase::kIndexing, Stage::kKeys, Stage::kRest));
    return run("vacuum", Phase::kIndexing, Stage::kVacuum, Stage::kVacuum);
  };
  const auto explain = [&](const absl::Status& status) {
    if (IsInterruption(status)) return OfCopy(status);
    return WithHint(status, absl::StrFormat("Slot \"%s\" holds WAL on the source until the same "
                                            "command goes on, or pgbarge drop gives up.",
                                            options.slot));
  };
  RETURN_IF_ERROR(explain(load()));
  if (absl::c_any_of(steps, [](const state::Step& step) {
        return IsLeftOfCopy(step) && step.stage >= Stage::kForeignKeys;
      })) {
    RETURN_IF_ERROR(summary.Measure("catching up", catch_up));
    // A record may have turned these steps into owed keys, or have left a table to be copied.
    ASSIGN_OR_RETURN(steps, state::ListSteps(*servers.target, options.slot));
    ASSIGN_OR_RETURN(const auto owed, state::ListOwedObjects(*servers.target, options.slot));
    ASSIGN_OR_RETURN(const state::Tables copied, state::ListTables(*servers.target, options.slot));
    if (owed.empty() &&
        absl::c_none_of(copied, [](const auto& entry) { return entry.second.pending; })) {
      RETURN_IF_ERROR(
          explain(run("foreign keys", Phase::kIndexing, Stage::kForeignKeys, Stage::kLast)));
    }
  }
  LOG(INFO) << progress.copy_progress().With(DescribeTotals) << summary.ToString();
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
