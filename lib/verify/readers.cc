#include "lib/verify/readers.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "lib/base/parallel.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/pipeline.h"
#include "lib/pg/quote.h"

namespace pgbarge::verify {
namespace {

// The jobs are all the parallelism that was asked for. Buckets are few enough to group by hashing,
// which the planner cannot tell.
constexpr const char* kSettingsSql = R"(
    SET "TimeZone" = 'UTC';
    SET max_parallel_workers_per_gather = 0;
    SET enable_sort = off;
    SET work_mem = '32MB')";

constexpr absl::string_view kTableChangedPayload = "pgbarge/table_changed";

absl::Status Explain(const absl::Status& status, const catalog::Table& table, size_t side) {
  const std::string state = pg::SqlState(status);
  // The snapshot had the column.
  if (state == pg::sqlstate::kUndefinedColumn) return TableChanged();
  absl::Status named =
      Annotate(status, absl::StrFormat("%s read table %s on the %s",
                                       IsInterruption(status) ? "could not" : "cannot",
                                       table.name.ToString(), SideName(side)));
  if (state == pg::sqlstate::kInsufficientPrivilege) {
    return WithHint(named,
                    "The role needs USAGE on the schema and SELECT on the table, and BYPASSRLS if "
                    "the table has row-level security.");
  }
  if (constexpr const char* kDataException = "22"; state.starts_with(kDataException)) {
    return WithHint(named,
                    "A value does not fit the other side's column type or encoding. Correct the "
                    "value, or make the two sides alike.");
  }
  return named;
}

}  // namespace

absl::Status TableChanged() {
  absl::Status status = absl::AbortedError("the table has changed since the snapshot");
  status.SetPayload(kTableChangedPayload, absl::Cord());
  return status;
}

bool IsTableChanged(const absl::Status& status) {
  return status.GetPayload(kTableChangedPayload).has_value();
}

void SharedStop::Raise(const absl::Status& cause) {
  {
    const MutexLock lock(mutex_);
    cause_.Update(cause);
  }
  source_.request_stop();
}

absl::Status SharedStop::cause() const {
  const MutexLock lock(mutex_);
  return cause_;
}

absl::Status Reader::Connect() {
  ASSIGN_OR_RETURN(connection_, pg::Connection::Open(access_->connect, shared_stop_->token()));
  return connection_->Run(kSettingsSql);
}

absl::Status Reader::Begin(const Scan& scan) {
  RETURN_IF_ERROR(shared_stop_->cause());
  if (!connection_.has_value()) {
    if (const absl::Status status = Connect(); !status.ok()) {
      shared_stop_->Raise(
          Annotate(status, absl::StrCat("could not connect to the ", SideName(side_))));
      return shared_stop_->cause();
    }
  }
  const absl::Status begun =
      source::BeginReading(*connection_, access_->id, *scan.table, source::Access::kQuery);
  if (absl::IsAborted(begun)) return TableChanged();  // BeginReading() has rolled back.
  table_ = scan.table;
  RETURN_IF_ERROR(Check(begun));
  if (scan.time_zone.empty()) return absl::OkStatus();
  return Check(connection_->Run(R"(SET LOCAL "TimeZone" = )" + pg::QuoteLiteral(scan.time_zone)));
}

absl::Status Reader::Check(const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status explained = Explain(status, *table_, side_);
  if (IsInterruption(status)) shared_stop_->Raise(explained);

  RETURN_IF_ERROR(Close());
  return explained;
}

absl::Status Reader::Close() {
  RETURN_IF_ERROR(shared_stop_->cause());
  if (std::exchange(table_, nullptr) == nullptr) return absl::OkStatus();
  absl::Status status = connection_->Run("ROLLBACK");
  if (!status.ok()) shared_stop_->Raise(status);
  return status;
}

absl::StatusOr<pg::Result> Reader::Read(const Scan& scan, const std::string& sql,
                                        const std::vector<std::string>& parameters) {
  RETURN_IF_ERROR(Begin(scan));
  pg::Pipeline pipeline(*connection_);
  RETURN_IF_ERROR(Check(pipeline.Run(sql, parameters)));
  RETURN_IF_ERROR(Check(pipeline.Run("ROLLBACK")));
  pg::Result rows;
  RETURN_IF_ERROR(Check(pipeline.Finish([&](size_t position, pg::Result result) {
    if (position == 0) rows = std::move(result);
  })));
  table_ = nullptr;
  return rows;
}

absl::Status Reader::Open(const Scan& scan, const std::string& sql,
                          const std::vector<std::string>& parameters) {
  RETURN_IF_ERROR(Begin(scan));
  return Check(connection_->Query("DECLARE c NO SCROLL CURSOR FOR " + sql, parameters).status());
}

absl::StatusOr<pg::Result> Reader::Fetch() {
  absl::StatusOr<pg::Result> rows = connection_->Execute("FETCH 8192 FROM c");
  RETURN_IF_ERROR(Check(rows.status()));
  return rows;
}

absl::Status ForEach(absl::Span<ReaderPair> jobs, size_t count,
                     absl::FunctionRef<absl::Status(size_t, ReaderPair&)> work) {
  std::atomic<size_t> next_job = 0;
  std::atomic<size_t> next = 0;
  return RunInParallel(std::min(jobs.size(), count), {}, [&](const std::stop_token& failed) {
    ReaderPair& pair = jobs[next_job++];
    for (size_t i = next++; i < count && !failed.stop_requested(); i = next++) {
      RETURN_IF_ERROR(work(i, pair));
    }
    return absl::OkStatus();
  });
}

absl::Status OnBothSides(absl::FunctionRef<absl::Status(size_t)> work) {
  std::atomic<size_t> next_side = 0;
  return RunInParallel(2, {}, [&](const std::stop_token&) { return work(next_side++); });
}

}  // namespace pgbarge::verify
