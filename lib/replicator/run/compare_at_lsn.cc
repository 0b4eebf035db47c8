#include "lib/replicator/run/compare_at_lsn.h"

#include "absl/algorithm/container.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/run/apply_pause.h"
#include "lib/replicator/run/table_repair.h"
#include "lib/replicator/setup/add_tables.h"
#include "lib/source/snapshot.h"
#include "lib/state/progress.h"
#include "lib/state/tables.h"
#include "lib/verify/compare.h"

namespace pgbarge::replicator {
namespace {

// The most snapshots to try, for a table that is truncated or rewritten again and again before it
// is read.
constexpr int kMaxSnapshots = 5;

struct Snapshots {
  source::Snapshot source;
  source::Snapshot target;
  std::optional<Lsn> position;
  std::optional<PauseRequest> pause;
};

class Comparison {
 public:
  Comparison(const Options& options, const VerifyOptions& verify, Servers& servers,
             const state::Replication* running)
      : options_(options),
        verify_(verify),
        servers_(servers),
        running_(running),
        source_(SourceOptions(options, servers.source->stop())),
        target_(TargetOptions(options, servers.source->stop())) {
    source_.client_encoding = target_.client_encoding = EncodingOfValues(servers);
    source_.setup_sql = target_.setup_sql = MoneySettingSql(servers);
    target_.empty_search_path = true;
  }

  // Compares `tables` in one pair of snapshots, and moves them to `verdict`. A table that was
  // truncated or rewritten meanwhile stays in `tables`, unless this is the last round.
  absl::Status Round(const state::Replication& replication, bool is_last, std::set<Oid>& tables,
                     Verdict& verdict) {
    ASSIGN_OR_RETURN(Snapshots snapshots,
                     running_ != nullptr ? SnapshotsAtOneLsn() : CurrentSnapshots());
    if (verdict.tables.empty()) verdict.position = snapshots.position;
    // Apply has overtaken the first repair of these tables, so it waits for this one.
    if (!verify_.repair || std::exchange(is_first_round_, false)) snapshots.pause.reset();
    verify::CompareOptions options = {.jobs = Jobs(options_),
                                      .max_keys = verify_.most_keys,
                                      .mapping = replication.mapping,
                                      .rows_per_second = verify_.rows_per_second};
    if (verify_.repair) {
      ASSIGN_OR_RETURN(const RepairSettings settings, PlanRepairs(replication, snapshots));
      options.repair = std::bind_front(StartRepair, settings);
    }
    ASSIGN_OR_RETURN(const std::vector<source::PublishedTable> described,
                     Describe(snapshots.source.holder, replication.publication, tables));
    ASSIGN_OR_RETURN(
        const std::vector<verify::TableResult> results,
        verify::Compare(snapshots.source, snapshots.target, described, options, source_.stop));
    tables.clear();
    std::string equal;
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].unstable && !is_last) {
        tables.insert(described[i].oid);
        continue;
      }
      TableVerdict& table = verdict.tables.emplace_back(ToVerdict(results[i]));
      table.oid = described[i].oid;
      table.is_repaired = verify_.repair && table.problem.empty() && !table.is_equal();
      // The changes that lead up to this state must not be applied to it.
      if (verify_.repair && running_ == nullptr && table.is_equal())
        equal += state::CopySql(options_.slot, table.oid).Finish(*snapshots.position);
    }
    return equal.empty() ? absl::OkStatus() : servers_.target->Run(equal);
  }

 private:
  absl::StatusOr<RepairSettings> PlanRepairs(const state::Replication& replication,
                                             Snapshots& snapshots) const {
    if (!snapshots.position)
      return Refusal("replicate has stopped before both ends were at one LSN", "Run again.");
    RepairSettings settings = {MakeCopyContext(options_, servers_, replication),
                               snapshots.source.access, *snapshots.position};
    settings.context.target.client_encoding = target_.client_encoding;
    if (running_ == nullptr) return settings;
    settings.context.target.tag.clear();
    ASSIGN_OR_RETURN(const pg::Result last,
                     snapshots.target.holder.Query("SELECT max(id) FROM pgbarge.conflicts", {}));
    settings.last_conflict = last.front().Int(0);
    return settings;
  }

  absl::StatusOr<Snapshots> CurrentSnapshots() const {
    ASSIGN_OR_RETURN(source::Snapshot source,
                     verify_.repair ? source::TakeSnapshotWithPosition(source_, source_.stop)
                                    : source::TakeSnapshot(source_));
    ASSIGN_OR_RETURN(source::Snapshot target, source::TakeSnapshot(target_));
    const auto position = verify_.repair ? std::optional(source.position) : std::nullopt;
    return Snapshots{std::move(source), std::move(target), position};
  }

  absl::StatusOr<Snapshots> SnapshotsAtOneLsn() {
    const Timeout timeout(verify_.timeout, source_.stop);
    const auto explain = [&](const absl::Status& status, absl::string_view waited_for) {
      if (!absl::IsCancelled(status) || source_.stop.stop_requested()) return status;
      return WithHint(absl::DeadlineExceededError(absl::StrFormat(
                          "waited %s for %s", absl::FormatDuration(verify_.timeout), waited_for)),
                      "Try again later, or raise --timeout.");
    };
    absl::StatusOr<PauseRequest> pause =
        PauseRequest::Take(target_, options_.slot, timeout.token());
    RETURN_IF_ERROR(explain(pause.status(), "replicate to finish a batch"));
    absl::StatusOr<source::Snapshot> source =
        source::TakeSnapshotWithPosition(source_, timeout.token());
    RETURN_IF_ERROR(explain(source.status(), "the source's open transactions to end"));
    RETURN_IF_ERROR(pause->Allow(source->position));
    ASSIGN_OR_RETURN(const bool reached, WaitForApply(source->position));
    ASSIGN_OR_RETURN(source::Snapshot target, source::TakeSnapshot(target_));
    const auto position = reached ? std::optional(source->position) : std::nullopt;
    return Snapshots{*std::move(source), std::move(target), position, *std::move(pause)};
  }

  // Waits until the target has applied up to `position`. Returns false if replicate has ended
  // before that.
  absl::StatusOr<bool> WaitForApply(Lsn position) {
    absl::Time last_seen = MonotonicNow();
    absl::Time next_notice = last_seen + absl::Seconds(5);
    // A replicate process that has no session on the target may only be reconnecting, so it gets
    // two seconds.
    while (MonotonicNow() < last_seen + absl::Seconds(2)) {
      ASSIGN_OR_RETURN(const auto progress, state::FindProgress(*servers_.target, options_.slot));
      if (!progress || progress->position >= position) return progress.has_value();
      ASSIGN_OR_RETURN(const bool runs, IsRunning(*servers_.target, *running_));
      if (runs) last_seen = MonotonicNow();
      if (MonotonicNow() > next_notice) {
        next_notice += absl::Seconds(10);
        LOG(INFO) << "waiting for replicate to get from " << progress->position << " to "
                  << position;
      }
      RETURN_IF_ERROR(Sleep(absl::Milliseconds(20), source_.stop));
    }
    return false;
  }

  absl::StatusOr<std::vector<source::PublishedTable>> Describe(pg::Connection& source,
                                                               const std::string& publication,
                                                               std::set<Oid> oids) {
    std::vector<source::PublishedTable> tables;
    if (!publication.empty()) {
      ASSIGN_OR_RETURN(const std::string name, InEncodingOfValues(servers_, publication));
      ASSIGN_OR_RETURN(tables, source::ListPublishedTables(source, name));
      std::erase_if(tables, [&](const auto& table) { return oids.erase(table.oid) == 0; });
    }
    if (oids.empty()) return tables;
    ASSIGN_OR_RETURN(const auto others, source::ListUserTables(source, {oids.begin(), oids.end()}));
    for (const source::UserTable& table : others) {
      tables.push_back({.name = table.name, .oid = table.oid});
    }
    return tables;
  }

  // Converts `text` from EncodingOfValues() to the encoding of messages.
  std::string ToClientEncoding(const std::string& text) {
    if (text.empty() || source_.client_encoding == servers_.source->Setting("client_encoding")) {
      return text;
    }
    const absl::StatusOr<pg::Result> converted =
        servers_.source->Query("SELECT convert_from(decode($1, 'hex'), $2)",
                               {absl::BytesToHexString(text), source_.client_encoding});
    return converted.ok() ? converted->front().Text(0) : absl::CHexEscape(text);
  }

  TableVerdict ToVerdict(const verify::TableResult& result) {
    TableVerdict verdict = {
        .name = ToClientEncoding(result.name.Unquoted()),
        .problem = result.unstable ? "it was truncated or rewritten before each attempt to read it"
                                   : ToClientEncoding(result.problem),
        .source_rows = result.source_rows,
        .target_rows = result.target_rows,
        .missing = result.missing,
        .extra = result.extra,
        .changed = result.changed};
    for (const verify::Difference& row : result.rows) {
      using Kind = verify::Difference::Kind;
      RowDifference& named =
          verdict.rows.emplace_back(RowDifference{.key = ToClientEncoding(row.key)});
      if (row.kind == Kind::kExtra) named.kind = RowDifference::Kind::kExtra;
      if (row.kind == Kind::kChanged) named.kind = RowDifference::Kind::kChanged;
    }
    return verdict;
  }

  const Options& options_;
  const VerifyOptions& verify_;
  Servers& servers_;
  const state::Replication* running_;
  pg::ConnectOptions source_;
  pg::ConnectOptions target_;
  bool is_first_round_ = true;
};

}  // namespace

absl::StatusOr<std::set<Oid>> ListTablesToCompare(
    pg::Connection& source, const std::optional<state::Replication>& replication) {
  std::set<Oid> tables;
  if (!replication || replication->owns_publication) {
    ASSIGN_OR_RETURN(const auto all, source::ListUserTables(source));
    const state::Replication selection = replication.value_or(state::Replication());
    ASSIGN_OR_RETURN(tables,
                     source::SelectTables(source, selection.selection(), source::OidsOf(all)));
  }
  if (replication) {
    ASSIGN_OR_RETURN(const auto published,
                     source::ListPublishedTables(source, replication->publication));
    tables.merge(source::OidsOf(published));
  }
  return tables;
}

absl::StatusOr<Verdict> CompareTables(const Options& options, const VerifyOptions& verify,
                                      Servers& servers, const state::Replication& replication,
                                      std::set<Oid> tables, const state::Replication* running) {
  Comparison comparison(options, verify, servers, running);
  Verdict verdict;
  for (int round = 1; !tables.empty(); ++round) {
    RETURN_IF_ERROR(comparison.Round(replication, round == kMaxSnapshots, tables, verdict));
  }
  absl::c_sort(verdict.tables, [](const auto& a, const auto& b) { return a.name < b.name; });
  return verdict;
}

}  // namespace pgbarge::replicator
