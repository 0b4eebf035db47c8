#include "lib/outbox/log/id_set.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace pgbarge::outbox {

absl::StatusOr<IdSet> IdSet::Parse(absl::string_view text) {
  const std::vector<absl::string_view> bounds =
      absl::StrSplit(text, absl::ByAnyChar("{[,)}"), absl::SkipEmpty());
  IdSet set;
  for (size_t i = 0; i < bounds.size(); i += 2) {
    Range range;
    if (i + 1 == bounds.size() || !absl::SimpleAtoi(bounds[i], &range.begin) ||
        !absl::SimpleAtoi(bounds[i + 1], &range.end)) {
      return absl::DataLossError(absl::StrCat("\"", text, "\" is not a set of bounded ranges"));
    }
    set.Append(range);
  }
  return set;
}

std::string IdSet::ToString() const {
  std::string text = "{";
  for (const Range& range : ranges_) {
    absl::StrAppend(&text, text.size() > 1 ? ",[" : "[", range.begin, ",", range.end, ")");
  }
  return text + "}";
}

bool IdSet::Contains(int64_t id) const {
  const auto range = std::partition_point(ranges_.begin(), ranges_.end(),
                                          [&](const Range& one) { return one.end <= id; });
  return range != ranges_.end() && range->begin <= id;
}

void IdSet::Append(Range range) {
  if (range.begin >= range.end) return;
  if (ranges_.empty() || ranges_.back().end < range.begin) {
    ranges_.push_back(range);
  } else {
    ranges_.back().end = std::max(ranges_.back().end, range.end);
  }
}

IdSet IdSet::Plus(const IdSet& other) const {
  std::vector<Range> all;
  std::merge(ranges_.begin(), ranges_.end(), other.ranges_.begin(), other.ranges_.end(),
             std::back_inserter(all),
             [](const Range& a, const Range& b) { return a.begin < b.begin; });
  IdSet sum;
  for (const Range& range : all) sum.Append(range);
  return sum;
}

IdSet IdSet::Minus(const IdSet& other) const {
  IdSet rest;
  auto cut = other.ranges_.begin();
  for (Range range : ranges_) {
    for (; cut != other.ranges_.end() && cut->begin < range.end; ++cut) {
      rest.Append({range.begin, cut->begin});
      range.begin = std::max(range.begin, cut->end);
      if (cut->end > range.end) break;  // It may reach into the next one too.
    }
    rest.Append(range);
  }
  return rest;
}

}  // namespace pgbarge::outbox
