#include "lib/verify/compare.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/mutex.h"
#include "lib/base/status.h"
#include "lib/verify/checksum.h"
#include "lib/verify/differences.h"
#include "lib/verify/plan.h"
#include "lib/verify/readers.h"
#include "lib/verify/row_keys.h"
#include "lib/verify/table_info.h"

namespace pgbarge::verify {
namespace {

// One table on its way to a result.
struct TableComparison {
  const source::PublishedTable* table = nullptr;
  Plan plan;
  Both<absl::Status> errors;  // The first on each side.
  Both<Checksum> checksums;
  TableResult result;

  // The source's first, whichever side failed sooner.
  const absl::Status& error() const { return errors[errors[kSource].ok() ? kTarget : kSource]; }
};

absl::StatusOr<Both<TableInfo>> ReadBothCatalogs(const Both<source::Snapshot*>& snapshots,
                                                 const std::vector<source::PublishedTable>& tables,
                                                 const mapping::TableMapping& mapping) {
  const std::vector<catalog::TableName> names = Collect(tables, &source::PublishedTable::name);
  Both<TableInfo> infos;
  RETURN_IF_ERROR(OnBothSides([&](size_t side) -> absl::Status {
    ASSIGN_OR_RETURN(infos[side],
                     Annotate(ReadTableInfo(snapshots[side]->holder,
                                            side == kSource ? names : mapping.TargetTables(names)),
                              absl::StrCat("could not read the catalog of the ", SideName(side))));
    return absl::OkStatus();
  }));
  return infos;
}

// Each side goes through all the tables at its own pace.
absl::Status SumSide(size_t side, const std::vector<TableComparison*>& comparisons,
                     absl::Span<ReaderPair> jobs) {
  std::vector<std::pair<TableComparison*, const std::string*>> parts;
  for (TableComparison* comparison : comparisons) {
    for (const std::string& part : comparison->plan.scans[side].parts) {
      parts.emplace_back(comparison, &part);
    }
  }
  Mutex mutex;
  return ForEach(jobs, parts.size(), [&](size_t i, ReaderPair& pair) {
    TableComparison& comparison = *parts[i].first;
    const Scan& scan = comparison.plan.scans[side];
    const absl::StatusOr<pg::Result> sum =
        pair[side].Read(scan, absl::StrFormat("SELECT count(*), sum(%s) %s AND %s", scan.row_hash,
                                              scan.rows, *parts[i].second));
    if (IsInterruption(sum.status())) return sum.status();
    const MutexLock lock(mutex);
    comparison.errors[side].Update(sum.status());
    if (sum.ok()) comparison.checksums[side].Add(sum->front());
    return absl::OkStatus();
  });
}

absl::Status ListDifferences(TableComparison& comparison, const CompareOptions& options,
                             const std::string& client_encoding, absl::Span<ReaderPair> jobs) {
  const Both<uint64_t> rows = {comparison.checksums[kSource].rows,
                               comparison.checksums[kTarget].rows};
  std::unique_ptr<Repair> repair;
  if (options.repair) {
    ASSIGN_OR_RETURN(repair, options.repair(*comparison.table, comparison.plan.key));
  }
  ASSIGN_OR_RETURN(const Tallies tallies,
                   FindDifferences(comparison.plan, rows, options, jobs, repair.get()));
  TableResult& result = comparison.result;
  result.missing = tallies[Difference::Kind::kMissing].count;
  result.extra = tallies[Difference::Kind::kExtra].count;
  result.changed = tallies[Difference::Kind::kChanged].count;
  // Something that the snapshot does not cover has changed, such as the label of an enum.
  if (result.missing + result.extra + result.changed == 0) {
    return TableChanged();
  }
  if (repair != nullptr) return repair->Finish();
  ASSIGN_OR_RETURN(result.rows, LabelDifferences(comparison.plan, tallies, options.max_keys,
                                                 client_encoding, jobs));
  return absl::OkStatus();
}

// Large tables get all the jobs in turn, and small ones a job each.
absl::Status ListAllDifferences(const std::vector<TableComparison*>& comparisons,
                                const CompareOptions& options, const std::string& client_encoding,
                                absl::Span<ReaderPair> jobs) {
  const auto list = [&](TableComparison& comparison, absl::Span<ReaderPair> its_jobs) {
    absl::Status status = ListDifferences(comparison, options, client_encoding, its_jobs);
    if (IsInterruption(status)) return status;
    comparison.errors[kSource] = status;
    return absl::OkStatus();
  };
  std::vector<TableComparison*> small;
  for (TableComparison* comparison : comparisons) {
    const auto& [source, target] = comparison->checksums;
    if (!comparison->error().ok() || source == target) continue;
    const Both<Scan>& scans = comparison->plan.scans;
    if (scans[kSource].parts.size() == 1 && scans[kTarget].parts.size() == 1) {
      small.push_back(comparison);
    } else {
      RETURN_IF_ERROR(list(*comparison, jobs));
    }
  }
  return ForEach(jobs, small.size(), [&](size_t i, ReaderPair& pair) {
    return list(*small[i], absl::MakeSpan(&pair, 1));
  });
}

TableResult ToResult(const TableComparison& comparison) {
  const absl::Status& error = comparison.error();
  if (IsTableChanged(error)) return {.name = comparison.result.name, .unstable = true};
  if (!error.ok()) return {.name = comparison.result.name, .problem = std::string(error.message())};
  TableResult result = comparison.result;

  result.source_rows = comparison.checksums[kSource].rows;
  result.target_rows = comparison.checksums[kTarget].rows;
  return result;
}

}  // namespace

absl::StatusOr<std::vector<TableResult>> Compare(source::Snapshot& source, source::Snapshot& target,
                                                 const std::vector<source::PublishedTable>& tables,
                                                 const CompareOptions& options,
                                                 const std::stop_token& stop) {
  if (options.jobs < 1 || options.pages_per_job < 1 || options.rows_per_job < 1) {
    return absl::InvalidArgumentError("jobs, pages_per_job and rows_per_job must be at least 1");
  }
  ASSIGN_OR_RETURN(const Both<TableInfo> infos,
                   ReadBothCatalogs({&source, &target}, tables, options.mapping));
  std::vector<TableComparison> comparisons(tables.size());
  std::vector<TableComparison*> planned;
  for (size_t i = 0; i < tables.size(); ++i) {
    comparisons[i].table = &tables[i];
    comparisons[i].result.name = tables[i].name;
    absl::StatusOr<Plan> plan = MakePlan(tables[i], infos, options);
    comparisons[i].errors[kSource] = plan.status();
    if (!plan.ok()) continue;
    comparisons[i].plan = *std::move(plan);
    planned.push_back(&comparisons[i]);
  }

  SharedStop shared_stop(stop);
  std::vector<ReaderPair> jobs;
  jobs.reserve(options.jobs);
  for (int i = 0; i < options.jobs; ++i) {
    jobs.push_back(
        {Reader(kSource, source.access, shared_stop), Reader(kTarget, target.access, shared_stop)});
  }

  absl::Status status =
      OnBothSides([&](size_t side) { return SumSide(side, planned, absl::MakeSpan(jobs)); });
  if (status.ok()) {
    status =
        ListAllDifferences(planned, options, infos[kSource].client_encoding, absl::MakeSpan(jobs));
  }
  // It has the cause, where `status` may only say that another reader was stopped for it.
  RETURN_IF_ERROR(shared_stop.cause());
  RETURN_IF_ERROR(status);

  return Collect(comparisons, ToResult);
}

}  // namespace pgbarge::verify
