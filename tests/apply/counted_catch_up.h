// Runs replication inside the test's process, so that a test can read its final counters.
#ifndef PGBARGE_TESTS_APPLY_COUNTED_CATCH_UP_H_
#define PGBARGE_TESTS_APPLY_COUNTED_CATCH_UP_H_

#include <string>

#include "glog/logging.h"
#include "lib/base/mutex.h"
#include "lib/replicator/replicator.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test {

// Collects what any thread logs during its lifetime.
class LogCapture : public google::LogSink {
 public:
  LogCapture() { google::AddLogSink(this); }
  ~LogCapture() override { google::RemoveLogSink(this); }

  void send(google::LogSeverity /*severity*/, const char* /*path*/, const char* /*file*/,
            int /*line*/, const google::LogMessageTime& /*time*/, const char* message,
            size_t size) override {
    const MutexLock lock(mutex_);
    text_.append(message, size).append("\n");
  }

  std::string text() {
    const MutexLock lock(mutex_);
    return text_;
  }

 private:
  Mutex mutex_;
  std::string text_ ABSL_GUARDED_BY(mutex_);
};

// The last progress report of a run, and its log.
struct CountedRun : replicator::Progress {
  std::string log;
};

// Does what Replication::CatchUp() does. In the result, `fallbacks` counts one for each buffer that
// was written again under a savepoint, and one for each batch that was rolled back and replayed.
inline CountedRun CountedCatchUp(
    const Replication& replication,
    replicator::OnConflict on_conflict = replicator::OnConflict::kStop) {
  LogCapture log;
  replicator::Progress last;
  const replicator::Summary summary = Must(replicator::Replicate(
      {.source = replication.source.Uri(),
       .target = replication.target.Uri(),
       .end = replicator::Now(),
       .on_conflict = on_conflict,
       .on_progress = [&](const replicator::Progress& progress) { last = progress; }},
      {}));
  EXPECT_TRUE(summary.reached_end);
  // A report from before the last commit could miss a fallback.
  EXPECT_EQ(last.position, summary.position);
  EXPECT_EQ(last.changes, summary.changes);
  return {last, log.text()};
}

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_APPLY_COUNTED_CATCH_UP_H_
