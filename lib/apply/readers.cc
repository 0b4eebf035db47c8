#include "lib/apply/readers.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/apply/plan/plan_cache.h"
#include "lib/apply/plan/step_parts.h"
#include "lib/apply/sql/lookup.h"
#include "lib/base/collect.h"
#include "lib/base/mutex.h"
#include "lib/base/parallel.h"
#include "lib/base/status.h"

namespace pgbarge::apply {
namespace {

// The writer waits for its readers, so a silent one is given up early.
constexpr absl::Duration kReaderTimeout = absl::Seconds(4);

// Each takes memory on the server, in every reader.
constexpr size_t kMaxPreparedLookups = 100;

// Like a write, a lookup must not be planned on a table to which its owner has just added code.
absl::Status QueueGuardedLookups(absl::Span<const Step> steps, pg::Pipeline& pipeline,
                                 PreparedLookups& prepared) {
  const auto plans = CollectSet(steps, &Step::plan);
  const std::vector<pg::Request> checks =
      PlanCache::LockedChecks({plans.upper_bound(nullptr), plans.end()}, /*all=*/false);
  if (checks.empty()) return QueueLookups(steps, pipeline, &prepared);
  RETURN_IF_ERROR(pipeline.Run("BEGIN"));
  RETURN_IF_ERROR(pipeline.QueryAll(checks));
  RETURN_IF_ERROR(QueueLookups(steps, pipeline, &prepared));
  return pipeline.Run("END");
}

}  // namespace

// A lookup gives way to any schema change: it waits for no lock, and holds its own only briefly.
std::vector<std::string> LookupSettings() {
  return {"search_path = ''",       "enable_seqscan = off",
          "enable_sort = off",      "max_parallel_workers_per_gather = 0",
          "lock_timeout = '100ms'", "statement_timeout = '2s'"};
}

absl::Status QueueLookups(absl::Span<const Step> steps, pg::Pipeline& pipeline,
                          PreparedLookups* prepared) {
  std::vector<std::string> storage;
  pg::Parameters parameters;
  for (const Step& step : steps) {
    const std::optional<Lookup> lookup = BuildLookup(step);
    if (!lookup) continue;
    lookup->rows.Bind(step.rows, storage, parameters);
    const std::vector<Oid> types = lookup->rows.ParameterTypes();
    const std::string key = lookup->sql + absl::StrJoin(types, " ");
    std::string unnamed;
    const bool keeps =
        prepared != nullptr && (prepared->size() < kMaxPreparedLookups || prepared->contains(key));
    std::string& name = keeps ? (*prepared)[key] : unnamed;
    if (name.empty()) {
      if (keeps) name = absl::StrCat("pgbarge_", prepared->size());
      RETURN_IF_ERROR(pipeline.Prepare(name, lookup->sql, types));
    }
    RETURN_IF_ERROR(pipeline.Execute(name, parameters));
  }
  return absl::OkStatus();
}

Readers::Readers(pg::ConnectOptions target) : options_(std::move(target)) {
  options_.empty_search_path = true;
  options_.network_timeout = std::min(options_.network_timeout, kReaderTimeout);
  options_.setup_sql +=
      "SET default_transaction_read_only = on; SET plan_cache_mode = force_generic_plan;";
  for (const std::string& setting : LookupSettings()) {
    absl::StrAppend(&options_.setup_sql, "SET ", setting, ";");
  }
}

absl::Status Readers::Resize(size_t count) {
  while (connections_.size() > count) connections_.pop_back();
  Mutex mutex;
  return RunInParallel(count - connections_.size(), {}, [&](const std::stop_token& /*failed*/) {
    ASSIGN_OR_RETURN(pg::Connection connection, pg::Connection::Open(options_));
    const MutexLock lock(mutex);
    connections_.push_back({std::move(connection), {}});
    return absl::OkStatus();
  });
}

void Readers::Close() {
  under_way_.clear();
  connections_.clear();
}

absl::Status Readers::Start(absl::Span<const Step> steps) {
  const size_t rows_for_each = (CountRows(steps) + size() - 1) / size();
  std::deque<pg::Pipeline>& pipelines = under_way_.emplace_back();
  for (StepCursor cursor(steps); !cursor.is_at_end();) {
    Reader& reader = connections_[pipelines.size()];
    pg::Pipeline& pipeline = pipelines.emplace_back(reader.connection);
    RETURN_IF_ERROR(QueueGuardedLookups(cursor.TakeRows(rows_for_each), pipeline, reader.prepared));
    RETURN_IF_ERROR(pipeline.Send());
  }
  return absl::OkStatus();
}

absl::Status Readers::Finish() {
  for (pg::Pipeline& pipeline : under_way_.front()) {
    RETURN_IF_ERROR(pipeline.Finish());
  }
  under_way_.pop_front();
  return absl::OkStatus();
}

}  // namespace pgbarge::apply
