#include "lib/source/publication_comment.h"

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/base/collect.h"

namespace pgbarge::source {
namespace {

// A comment reads like "Made by pgbarge. Slots: a b. Consumers: b. Made full: 16384/d/0. Tables:
// dA/". The state and the two lists of patterns are in Base64, as they can hold any character.
constexpr absl::string_view kPrefix = "Made by pgbarge";

std::set<std::string> Words(absl::string_view text, absl::string_view label) {
  for (absl::string_view part : absl::StrSplit(text, ". ")) {
    if (absl::ConsumePrefix(&part, absl::StrCat(label, ": "))) {
      return absl::StrSplit(part, ' ', absl::SkipEmpty());
    }
  }
  return {};
}

std::string Part(absl::string_view label, const std::set<std::string>& words) {
  return words.empty() ? "" : absl::StrCat(". ", label, ": ", absl::StrJoin(words, " "));
}

}  // namespace

PublicationComment PublicationComment::Parse(absl::string_view text) {
  if (!absl::ConsumePrefix(&text, kPrefix)) return {};
  PublicationComment comment = {.slots = Words(text, "Slots"),
                                .consumers = Words(text, "Consumers"),
                                .starting = Words(text, "Starting"),
                                .requests = Words(text, "Requests")};
  for (const std::string& word : Words(text, "State"))
    absl::WebSafeBase64Unescape(word, &comment.state);
  for (const std::string& word : Words(text, "Made full")) {
    const std::vector<std::string> fields = absl::StrSplit(word, '/');
    FormerIdentity former;
    if (fields.size() != 3 || !absl::SimpleAtoi(fields[0], &former.table_oid) ||
        !absl::SimpleAtoi(fields[2], &former.index_oid)) {
      continue;
    }
    former.kind = fields[1];
    comment.made_full.push_back(former);
  }
  for (const std::string& word : Words(text, "Tables")) {
    const std::pair<std::string, std::string> lists = absl::StrSplit(word, '/');
    comment.has_selection = absl::WebSafeBase64Unescape(lists.first, &comment.tables) &&
                            absl::WebSafeBase64Unescape(lists.second, &comment.excluded_tables);
  }
  return comment;
}

std::string PublicationComment::ToString() const {
  const auto identities = CollectSet(made_full, [](const FormerIdentity& former) {
    return absl::StrCat(former.table_oid, "/", former.kind, "/", former.index_oid);
  });
  std::set<std::string> selection;
  if (has_selection) {
    selection.insert(absl::StrCat(absl::WebSafeBase64Escape(tables), "/",
                                  absl::WebSafeBase64Escape(excluded_tables)));
  }
  return absl::StrCat(kPrefix, Part("Slots", slots), Part("Consumers", consumers),
                      Part("Starting", starting), Part("Made full", identities),
                      Part("Tables", selection), Part("Requests", requests),
                      state.empty() ? "" : Part("State", {absl::WebSafeBase64Escape(state)}));
}

void PublicationComment::Forget(const std::string& slot) {
  slots.erase(slot);
  consumers.erase(slot);
  starting.erase(slot);
}

}  // namespace pgbarge::source
