#include "lib/apply/read_ahead.h"

#include <algorithm>
#include <deque>

#include "glog/logging.h"
#include "lib/apply/plan/step_parts.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::apply {
namespace {

// A sample has this many runs of rows. The first row of each may be slow for other reasons.
constexpr size_t kSampleRuns = 4;
constexpr size_t kRowsPerSampleRun = 12;
constexpr size_t kSampleRows = kSampleRuns * kRowsPerSampleRun;
constexpr int64_t kWaitsToStart = 8;
// There is one reader for each time that the writer would wait this long for a row. They cost CPU
// time too, so fewer than two are not worth it.
constexpr absl::Duration kWaitPerReader = absl::Microseconds(75);
constexpr size_t kMinReaders = 2;

// The time between two decisions is this many times that of the last sample, or longer.
constexpr int kTimePerSampleTime = 20;
constexpr absl::Duration kMinDecisionInterval = absl::Milliseconds(250);

constexpr absl::Duration kMaxIdleTime = absl::Seconds(3);

constexpr size_t kRowsPerReader = 8;
constexpr size_t kMinPartRows = 128;
constexpr size_t kPartsAhead = 2;
// A part is at least so large that the readers take about as long for it as a round trip.
constexpr absl::Duration kTimePerRow = absl::Microseconds(100);

// Selects how many more sessions this role could open. A limit of -1 is none.
constexpr const char* kFreeConnectionsSql = R"(
    SELECT least(current_setting('max_connections')::int - count(*)
                     - current_setting('superuser_reserved_connections')::int
                     - coalesce(current_setting('reserved_connections', true)::int, 0),
                 (SELECT nullif(datconnlimit, -1) FROM pg_database
                  WHERE datname = current_database())
                     - count(*) FILTER (WHERE datname = current_database()),
                 (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user)
                     - count(*) FILTER (WHERE usename = session_user))
    FROM pg_stat_activity WHERE datid IS NOT NULL)";
// Readers take at most one in this many of the connections that others leave free.
constexpr int64_t kFreeConnectionsPerReader = 4;

}  // namespace

absl::Status ReadAhead::Write(absl::Span<const Step> steps, Writer write) {
  const size_t rows = CountRows(steps);
  if (max_readers_ == 0 || rows < (is_on() ? kRowsPerReader : kSampleRows)) return write(steps);
  if (rows >= kSampleRows && MonotonicNow() >= next_decision_) {
    RETURN_IF_ERROR(Decide(steps));
  }
  if (!is_on()) return write(steps);
  for (StepCursor cursor(steps);;) {
    RETURN_IF_ERROR(WriteInParts(cursor, write));
    if (cursor.is_at_end()) return absl::OkStatus();
    const std::vector<Step> rest = StepCursor(cursor).TakeRest();
    if (CountRows(rest) >= kSampleRows && MonotonicNow() >= next_decision_) {
      RETURN_IF_ERROR(Decide(rest));
    }
    if (!is_on()) return write(rest);
  }
}

void ReadAhead::CloseIfIdle() {
  if (is_on() && MonotonicNow() > last_use_ + kMaxIdleTime) readers_.Close();
}

absl::Status ReadAhead::Decide(absl::Span<const Step> steps) {
  ASSIGN_OR_RETURN(const absl::Duration wait, SampleWaitPerRow(steps));
  const auto wanted = static_cast<size_t>(wait / kWaitPerReader);
  if (wanted < kMinReaders) {
    readers_.Close();
    return absl::OkStatus();
  }
  // The view would otherwise show what this transaction has seen first.
  ASSIGN_OR_RETURN(const std::vector<pg::Result> free,
                   target_.QueryAll({{"SELECT pg_stat_clear_snapshot()"}, {kFreeConnectionsSql}}));
  const int64_t unclaimed = free[1].front().Int(0) + static_cast<int64_t>(readers_.size());
  const auto count = std::min<size_t>(std::max<int64_t>(unclaimed, 0) / kFreeConnectionsPerReader,
                                      std::min(wanted, max_readers_));
  if (!is_on() && count > 0) {
    LOG_EVERY_T(INFO, 60) << "the target waits for its disk, so " << count
                          << " connection(s) read ahead";
  }
  GiveUpAfter(readers_.Resize(count));
  return absl::OkStatus();
}

// Looks up a sample of the rows in the writer's own session, under a savepoint.
absl::StatusOr<absl::Duration> ReadAhead::SampleWaitPerRow(absl::Span<const Step> steps) {
  std::vector<Step> sample;
  StepCursor cursor(steps);
  for (size_t run = 0; run < kSampleRuns; ++run) {
    const std::vector<Step> quarter = cursor.TakeRows(CountRows(steps) / kSampleRuns);
    absl::c_move(StepCursor(quarter).TakeRows(kRowsPerSampleRun), std::back_inserter(sample));
  }
  RETURN_IF_ERROR(
      sender_.Send([](pg::Pipeline& pipeline) { return pipeline.Run("SAVEPOINT sample"); }));
  RETURN_IF_ERROR(sender_.Wait());
  const absl::Time start = MonotonicNow();
  pg::Pipeline pipeline(target_);
  for (const std::string& setting : LookupSettings()) {
    RETURN_IF_ERROR(pipeline.Run("SET LOCAL " + setting));
  }
  RETURN_IF_ERROR(QueueLookups(sample, pipeline));
  int64_t waits = 0;
  absl::Duration waited;
  absl::Status status = pipeline.Finish([&](size_t /*position*/, const pg::Result& result) {
    if (result.empty()) return;
    waits += result.front().Int(0);
    waited += absl::Microseconds(result.front().Int(1));
  });
  if (!pg::LeavesConnectionUsable(status)) return status;
  RETURN_IF_ERROR(target_.Run("ROLLBACK TO sample; RELEASE sample"));
  const absl::Time end = MonotonicNow();
  next_decision_ = end + std::max(kMinDecisionInterval, kTimePerSampleTime * (end - start));
  GiveUpAfter(status);
  return status.ok() && waits >= kWaitsToStart ? waited / kSampleRows : absl::ZeroDuration();
}

absl::Status ReadAhead::WriteInParts(StepCursor& cursor, Writer write) {
  const size_t part_rows = std::max({kMinPartRows, kRowsPerReader * readers_.size(),
                                     static_cast<size_t>(target_.round_trip() / kTimePerRow)});
  std::deque<std::vector<Step>> parts;
  absl::Status status;
  const auto takes_more = [&] {
    return status.ok() && !cursor.is_at_end() && parts.size() <= kPartsAhead && is_on() &&
           MonotonicNow() < next_decision_;
  };
  const auto take = [&] {
    parts.push_back(cursor.TakeRowsToWrite(part_rows));
    GiveUpAfter(readers_.Start(parts.back()));
  };
  for (take(); !parts.empty(); parts.pop_front()) {
    while (takes_more()) take();
    if (is_on()) GiveUpAfter(readers_.Finish());
    if (status.ok()) status = write(parts.front());
    if (status.ok()) status = sender_.Wait();
  }
  if (is_on()) after_failure_.Reset();
  last_use_ = MonotonicNow();
  return status;
}

void ReadAhead::GiveUpAfter(const absl::Status& outcome) {
  if (outcome.ok()) return;
  readers_.Close();
  next_decision_ = MonotonicNow() + after_failure_.Next();
  if (absl::IsCancelled(outcome)) return;
  LOG_EVERY_T(INFO, 60) << "not reading ahead on the target for now: " << FirstLine(outcome);
}

}  // namespace pgbarge::apply
