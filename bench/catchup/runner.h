// The implementations that the catch-up and lag benchmarks compare, as --runners names them.
#ifndef PGBARGE_BENCH_CATCHUP_RUNNER_H_
#define PGBARGE_BENCH_CATCHUP_RUNNER_H_

#include <string>
#include <vector>

namespace pgbarge::bench {

// One way to apply the source's changes, or one half of that work alone.
struct Runner {
  enum class Kind {
    kStock,  // A subscription with text values and no streaming.
    kTuned,  // A subscription with binary values and the server's best streaming mode.
    kRowByRow,
    kPgbarge,
    // The others leave one server idle, and so show the other's limit.
    kSend,       // The source's walsender, read as pgbarge does.
    kSendInTwo,  // Two walsenders at once, each for half of the tables.
    kDecode,     // The source's SQL decoding, in one call.
    kLoad,       // The target, loading prepared batches.
  };
  // Which server is a round trip away. A subscription is always in the target.
  enum class Far { kNone, kSource, kTarget };

  bool is_subscription() const { return kind == Kind::kStock || kind == Kind::kTuned; }
  bool is_pgbarge() const { return kind == Kind::kRowByRow || kind == Kind::kPgbarge; }
  bool has_target() const { return kind <= Kind::kPgbarge || kind == Kind::kLoad; }

  const std::string& name() const;  // As in flags and JSON.
  const char* far_name() const;
  std::string Label() const;

  Kind kind = Kind::kPgbarge;
  Far far = Far::kNone;
};

// The runners' names, in the order of Runner::Kind.
const std::vector<std::string>& RunnerNames();

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_RUNNER_H_
