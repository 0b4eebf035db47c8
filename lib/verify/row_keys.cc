#include "lib/verify/row_keys.h"

#include <libpq-fe.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/collect.h"
#include "lib/base/mutex.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::verify {
namespace {

using Kind = Difference::Kind;
using Labels = std::map<int64_t, std::string>;  // By key hash.

constexpr size_t kRowBytes = 200;
constexpr size_t kKeyBytes = 4000;  // More than an index holds, unless it compresses well.

size_t SideOf(Kind kind) { return kind == Kind::kExtra ? kTarget : kSource; }

std::vector<std::pair<Kind, int64_t>> Choose(const Tallies& tallies, uint64_t max_keys) {
  std::vector<std::pair<Kind, int64_t>> chosen;
  size_t longest = 0;
  for (const Tally& tally : tallies.by_kind) longest = std::max(longest, tally.sample.size());
  for (size_t i = 0; i < longest; ++i) {
    for (const Kind kind : {Kind::kMissing, Kind::kExtra, Kind::kChanged}) {
      const std::vector<int64_t>& sample = tallies[kind].sample;
      if (i < sample.size() && chosen.size() < max_keys) chosen.emplace_back(kind, sample[i]);
    }
  }
  return chosen;
}

std::string Cut(const std::string& text, size_t max_bytes, const std::string& encoding) {
  if (text.size() <= max_bytes) return text;
  // Bytes of no declared encoding are most often UTF-8.
  const int id = pg_char_to_encoding(encoding == "SQL_ASCII" ? "UTF8" : encoding.c_str());
  size_t size = 0;
  for (size_t next = 0; next <= max_bytes; next += PQmblen(&text[next], id)) size = next;
  return text.substr(0, size) + "...";
}

// Values come as bytes and are cut here: a server in SQL_ASCII would cut within a character.
std::string LabelSql(const Scan& scan, const std::string& part, size_t max_bytes) {
  std::string values;
  for (const std::string& value : scan.label) {
    absl::StrAppendFormat(&values, ", encode(substr(textsend(%s), 1, %d), 'hex')", value,
                          max_bytes);
  }
  return absl::StrFormat(
      "SELECT DISTINCT ON (1) %1$s%2$s %3$s AND %4$s AND %1$s = ANY ($1::int8[])", scan.key_hash,
      values, scan.rows, part);
}

std::string Label(const Plan& plan, const pg::Row& row, size_t max_bytes,
                  const std::string& encoding) {
  std::string values = "(";
  for (int i = 1; i <= static_cast<int>(plan.scans[kSource].label.size()); ++i) {
    absl::StrAppend(&values, i > 1 ? ", " : "",
                    row.IsNull(i) ? "null" : absl::HexStringToBytes(row.Text(i)));
  }
  values = Cut(values + ")", max_bytes, encoding);
  return plan.key.empty() ? values : absl::StrCat("(", absl::StrJoin(plan.key, ", "), ")=", values);
}

absl::StatusOr<Labels> ReadLabels(const Plan& plan, size_t side, const std::vector<int64_t>& keys,
                                  const std::string& encoding, absl::Span<ReaderPair> jobs) {
  Labels labels;
  if (keys.empty()) return labels;
  const Scan& scan = plan.scans[side];
  const size_t max_bytes = plan.key.empty() ? kRowBytes : kKeyBytes;
  Mutex mutex;
  RETURN_IF_ERROR(
      ForEach(jobs, scan.parts.size(), [&](size_t part, ReaderPair& pair) -> absl::Status {
        ASSIGN_OR_RETURN(const pg::Result result,
                         pair[side].Read(scan, LabelSql(scan, scan.parts[part], max_bytes),
                                         {pg::ArrayLiteral(keys)}));
        const MutexLock lock(mutex);
        for (const pg::Row row : result.rows()) {
          labels[row.Int(0)] = Label(plan, row, max_bytes, encoding);
        }
        return absl::OkStatus();
      }));
  return labels;
}

// Puts its length before each run of digits, so that 9 sorts before 10.
std::string SortKey(const std::string& label) {
  std::string key;
  for (auto next = label.begin(); next != label.end();) {
    const auto digits = std::find_if(next, label.end(), absl::ascii_isdigit);
    const auto end = std::find_if_not(digits, label.end(), absl::ascii_isdigit);
    key.append(next, digits).append(absl::StrFormat("%04d", end - digits)).append(digits, end);
    next = end;
  }
  return key;
}

}  // namespace

absl::StatusOr<std::vector<Difference>> LabelDifferences(const Plan& plan, const Tallies& tallies,
                                                         uint64_t max_keys,
                                                         const std::string& client_encoding,
                                                         absl::Span<ReaderPair> jobs) {
  const std::vector<std::pair<Kind, int64_t>> chosen = Choose(tallies, max_keys);
  Both<std::vector<int64_t>> keys;
  for (const auto& [kind, key] : chosen) keys[SideOf(kind)].push_back(key);
  Both<Labels> labels;
  RETURN_IF_ERROR(OnBothSides([&](size_t side) -> absl::Status {
    ASSIGN_OR_RETURN(labels[side], ReadLabels(plan, side, keys[side], client_encoding, jobs));
    return absl::OkStatus();
  }));

  std::vector<Difference> differences = Collect(chosen, [&](const auto& row) {
    return Difference{row.first, labels[SideOf(row.first)][row.second]};
  });
  std::sort(differences.begin(), differences.end(), [](const Difference& a, const Difference& b) {
    return std::tuple(SortKey(a.key), a.kind, a.key) < std::tuple(SortKey(b.key), b.kind, b.key);
  });
  return differences;
}

}  // namespace pgbarge::verify
