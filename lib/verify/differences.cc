#include "lib/verify/differences.h"

#include <algorithm>
#include <bit>
#include <string>

#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/mutex.h"
#include "lib/base/status.h"
#include "lib/verify/checksum.h"

namespace pgbarge::verify {
namespace {

using Kind = Difference::Kind;

constexpr uint64_t kRowsPerBucket = 64;
constexpr uint64_t kMaxBuckets = 16384;

// The ordered (key hash, row hash) pairs of a reader's cursor.
class HashStream {
 public:
  explicit HashStream(Reader& reader) : reader_(&reader) {}

  // Also moves to the first pair.
  absl::Status Advance() {
    if (++index_ >= batch_.size()) {
      ASSIGN_OR_RETURN(batch_, reader_->Fetch());
      index_ = 0;
    }
    if (done()) return absl::OkStatus();
    const pg::Row pair(batch_.get(), index_);
    key_ = pair.Int(0);
    row_ = pair.Int(1);
    return absl::OkStatus();
  }

  bool done() const { return batch_.empty(); }
  bool IsAt(int64_t key) const { return !done() && key_ == key; }
  int64_t key() const { return key_; }
  int64_t row() const { return row_; }
  // For a cursor that also selects tableoid and ctid.
  RowPlace Place(size_t side) const {
    const pg::Row row(batch_.get(), index_);
    return {side == kTarget, key_, row.ObjectId(2), row.Text(3)};
  }

 private:
  Reader* reader_;
  pg::Result batch_;
  int index_ = 0;
  int64_t key_ = 0;
  int64_t row_ = 0;
};

using OnRow = std::function<absl::Status(const RowPlace&)>;

// Passes over the rows with `key`, and counts on each side those that have no equal on the other.
absl::StatusOr<Both<uint64_t>> MatchRows(int64_t key, Both<HashStream>& streams,
                                         const OnRow& on_row) {
  auto& [source, target] = streams;
  Both<uint64_t> unmatched = {};
  while (source.IsAt(key) || target.IsAt(key)) {
    const bool in_both = source.IsAt(key) && target.IsAt(key);
    if (in_both && source.row() == target.row()) {
      RETURN_IF_ERROR(source.Advance());
      RETURN_IF_ERROR(target.Advance());
      continue;
    }
    const bool source_is_first = in_both ? source.row() < target.row() : source.IsAt(key);
    const size_t side = source_is_first ? kSource : kTarget;
    ++unmatched[side];
    RETURN_IF_ERROR(on_row ? on_row(streams[side].Place(side)) : absl::OkStatus());
    RETURN_IF_ERROR(streams[side].Advance());
  }
  return unmatched;
}

absl::StatusOr<Tallies> Merge(Both<HashStream>& streams, uint64_t max_keys, const OnRow& on_row) {
  const auto& [source, target] = streams;
  Tallies tallies;
  while (!source.done() || !target.done()) {
    const bool source_is_first = target.done() || (!source.done() && source.key() < target.key());
    const int64_t key = source_is_first ? source.key() : target.key();
    ASSIGN_OR_RETURN(const Both<uint64_t> unmatched, MatchRows(key, streams, on_row));
    const auto add = [&](Tally& tally, uint64_t count) {
      tally.count += count;
      tally.sample.insert(tally.sample.end(), std::min(count, max_keys - tally.sample.size()), key);
    };
    const uint64_t changed = std::min(unmatched[kSource], unmatched[kTarget]);
    add(tallies[Kind::kChanged], changed);
    add(tallies[Kind::kMissing], unmatched[kSource] - changed);
    add(tallies[Kind::kExtra], unmatched[kTarget] - changed);
  }
  return tallies;
}

// `buckets` has a '1' for each bucket to compare, and a '0' for each other.
absl::StatusOr<Tallies> CompareBuckets(const Plan& plan, const std::string& buckets,
                                       uint64_t max_keys, ReaderPair& pair, const OnRow& on_row) {
  Both<HashStream> streams = {HashStream(pair[kSource]), HashStream(pair[kTarget])};
  const absl::Status opened = OnBothSides([&](size_t side) {
    const Scan& scan = plan.scans[side];
    const std::string sql = absl::StrFormat(
        "SELECT %1$s, %2$s %5$s %3$s AND get_bit($1::varbit, (%1$s & %4$d)::int) = 1 ORDER BY 1, 2",
        scan.key_hash, plan.key.empty() ? "0" : scan.row_hash, scan.rows, buckets.size() - 1,
        on_row ? ", t.tableoid, t.ctid" : "");
    RETURN_IF_ERROR(pair[side].Open(scan, sql, {buckets}));
    return streams[side].Advance();
  });
  absl::StatusOr<Tallies> tallies = opened.ok() ? Merge(streams, max_keys, on_row) : opened;
  for (Reader& reader : pair) {
    RETURN_IF_ERROR(reader.Close());
  }
  return tallies;
}

// `count` is a power of two.
absl::StatusOr<Both<std::vector<Checksum>>> SumBuckets(const Plan& plan, uint64_t count,
                                                       absl::Span<ReaderPair> jobs) {
  Both<std::vector<Checksum>> sums;
  RETURN_IF_ERROR(OnBothSides([&](size_t side) {
    const Scan& scan = plan.scans[side];
    sums[side].resize(count);
    Mutex mutex;
    return ForEach(jobs, scan.parts.size(), [&](size_t part, ReaderPair& pair) -> absl::Status {
      // OFFSET keeps a hash that is used twice from being computed twice.
      const std::string sql = absl::StrFormat(
          "SELECT count(*), sum(%s), k & %d FROM (SELECT %s, %s %s AND %s OFFSET 0) hashes (k, r) "
          "GROUP BY 3",
          plan.key.empty() ? "k" : "r", count - 1, scan.key_hash,
          plan.key.empty() ? "0" : scan.row_hash, scan.rows, scan.parts[part]);
      ASSIGN_OR_RETURN(const pg::Result result, pair[side].Read(scan, sql));
      const MutexLock lock(mutex);
      for (const pg::Row row : result.rows()) sums[side][row.Int(2) & (count - 1)].Add(row);
      return absl::OkStatus();
    });
  }));
  return sums;
}

// Deals the buckets that differ out to jobs. Each share costs a scan, but saves on sorting.
absl::StatusOr<std::vector<std::string>> ShareOutBuckets(const Plan& plan, uint64_t rows,
                                                         const CompareOptions& options,
                                                         absl::Span<ReaderPair> jobs) {
  const uint64_t count = std::min(std::bit_ceil(rows / kRowsPerBucket), kMaxBuckets);
  if (count == 1) return std::vector<std::string>{"1"};
  ASSIGN_OR_RETURN(const Both<std::vector<Checksum>> sums, SumBuckets(plan, count, jobs));
  std::vector<size_t> differing;
  uint64_t rows_to_sort = 0;
  for (size_t bucket = 0; bucket < count; ++bucket) {
    if (sums[kSource][bucket] == sums[kTarget][bucket]) continue;
    differing.push_back(bucket);
    rows_to_sort += std::max(sums[kSource][bucket].rows, sums[kTarget][bucket].rows);
  }
  std::vector<std::string> shares(
      std::clamp<uint64_t>(rows_to_sort / options.rows_per_job, 1, jobs.size()),
      std::string(count, '0'));
  for (size_t i = 0; i < differing.size(); ++i) shares[i % shares.size()][differing[i]] = '1';
  return shares;
}

// For when the other side has no rows.
absl::StatusOr<Tally> TallyAll(const Scan& scan, uint64_t rows, uint64_t max_keys, Reader& reader) {
  ASSIGN_OR_RETURN(
      const pg::Result lowest,
      reader.Read(scan, absl::StrFormat("SELECT %s %s ORDER BY 1 LIMIT %d", scan.key_hash,
                                        scan.rows, std::min(rows, max_keys))));
  return Tally{.count = rows,
               .sample = Collect(lowest.rows(), [](const pg::Row& row) { return row.Int(0); })};
}

void Add(const Tally& share, uint64_t max_keys, Tally& total) {
  total.count += share.count;
  total.sample.insert(total.sample.end(), share.sample.begin(), share.sample.end());
  std::sort(total.sample.begin(), total.sample.end());
  if (total.sample.size() > max_keys) total.sample.resize(max_keys);
}

}  // namespace

absl::StatusOr<Tallies> FindDifferences(const Plan& plan, const Both<uint64_t>& rows,
                                        const CompareOptions& options, absl::Span<ReaderPair> jobs,
                                        Repair* repair) {
  Tallies total;
  if (repair == nullptr && (rows[kSource] == 0 || rows[kTarget] == 0)) {
    const size_t side = rows[kTarget] == 0 ? kSource : kTarget;
    ASSIGN_OR_RETURN(total[side == kSource ? Kind::kMissing : Kind::kExtra],
                     TallyAll(plan.scans[side], rows[side], options.max_keys, jobs[0][side]));
    return total;
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> shares,
                   ShareOutBuckets(plan, std::max(rows[kSource], rows[kTarget]), options, jobs));
  Mutex mutex;
  const OnRow on_row = repair == nullptr ? OnRow() : [&](const RowPlace& row) {
    const MutexLock lock(mutex);
    return repair->Add(row);
  };
  RETURN_IF_ERROR(ForEach(jobs, shares.size(), [&](size_t share, ReaderPair& pair) -> absl::Status {
    ASSIGN_OR_RETURN(const Tallies found,
                     CompareBuckets(plan, shares[share], options.max_keys, pair, on_row));
    const MutexLock lock(mutex);
    for (const Kind kind : {Kind::kMissing, Kind::kExtra, Kind::kChanged}) {
      Add(found[kind], options.max_keys, total[kind]);
    }
    return absl::OkStatus();
  }));
  return total;
}

}  // namespace pgbarge::verify
