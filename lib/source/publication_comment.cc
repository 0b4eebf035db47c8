#include "lib/source/publication_comment.h"

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace pgbarge::source {
namespace {

// As in "Made by pgbarge. Slots: a b. Consumers: b. Made full: 16384/d/0. Tables: dA/".
// The two lists of patterns are in Base64, as they can hold any character.
constexpr absl::string_view kPrefix = "Made by pgbarge";

std::set<std::string> Words(absl::string_view comment, absl::string_view label) {
  for (absl::string_view part : absl::StrSplit(comment, ". ")) {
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

Stamp Stamp::FromComment(absl::string_view comment) {
  if (!absl::ConsumePrefix(&comment, kPrefix)) return {};
  Stamp stamp = {.slots = Words(comment, "Slots"),
                 .consumers = Words(comment, "Consumers"),
                 .starting = Words(comment, "Starting")};
  for (const std::string& word : Words(comment, "Made full")) {
    const std::vector<std::string> fields = absl::StrSplit(word, '/');
    FormerIdentity former;
    if (fields.size() != 3 || !absl::SimpleAtoi(fields[0], &former.table_oid) ||
        !absl::SimpleAtoi(fields[2], &former.index_oid)) {
      continue;
    }
    former.kind = fields[1];
    stamp.made_full.push_back(former);
  }
  for (const std::string& word : Words(comment, "Tables")) {
    const std::pair<std::string, std::string> lists = absl::StrSplit(word, '/');
    stamp.has_selection = absl::WebSafeBase64Unescape(lists.first, &stamp.tables) &&
                          absl::WebSafeBase64Unescape(lists.second, &stamp.excluded_tables);
  }
  return stamp;
}

std::string Stamp::ToComment() const {
  std::set<std::string> identities;
  for (const FormerIdentity& former : made_full) {
    identities.insert(absl::StrCat(former.table_oid, "/", former.kind, "/", former.index_oid));
  }
  std::set<std::string> selection;
  if (has_selection) {
    selection.insert(absl::StrCat(absl::WebSafeBase64Escape(tables), "/",
                                  absl::WebSafeBase64Escape(excluded_tables)));
  }
  return absl::StrCat(kPrefix, Part("Slots", slots), Part("Consumers", consumers),
                      Part("Starting", starting), Part("Made full", identities),
                      Part("Tables", selection));
}

void Stamp::Forget(const std::string& slot) {
  slots.erase(slot);
  consumers.erase(slot);
  starting.erase(slot);
}

}  // namespace pgbarge::source
