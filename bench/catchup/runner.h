#ifndef PGBARGE_BENCH_CATCHUP_RUNNER_H_
#define PGBARGE_BENCH_CATCHUP_RUNNER_H_

#include <string>
#include <vector>

namespace pgbarge::bench {

// A way of getting the source's changes, or part of the way.
struct Runner {
  enum class Kind {
    kStock,  // A subscription with text values and no streaming.
    kTuned,  // One with binary values and the server's best streaming mode.
    kRowByRow,
    kPgbarge,
    // The limits, which leave one server idle.
    kSend,    // The source's WAL sender, read as pgbarge does.
    kDecode,  // The source's SQL decoding, in one call.
    kLoad,    // The target, loading prepared batches.
  };
  // Which server is a round trip away. A subscription is always in the target.
  enum class Far { kNone, kSource, kTarget };

  bool is_subscription() const { return kind == Kind::kStock || kind == Kind::kTuned; }
  bool is_pgbarge() const { return kind == Kind::kRowByRow || kind == Kind::kPgbarge; }
  bool has_target() const { return kind != Kind::kSend && kind != Kind::kDecode; }

  const std::string& name() const;  // As in flags and JSON.
  const char* far_name() const;
  std::string Label() const;

  Kind kind = Kind::kPgbarge;
  Far far = Far::kNone;
};

// In the order of Kind.
const std::vector<std::string>& RunnerNames();

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_RUNNER_H_
