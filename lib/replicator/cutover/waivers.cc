#include "lib/replicator/cutover/waivers.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "lib/base/checksum.h"
#include "lib/base/status.h"

namespace pgbarge::replicator {
namespace {

bool CanBeAccepted(const Finding& finding) {
  const AtCutover rule = KindOf(finding).at_cutover;
  return rule == AtCutover::kNeedsAcceptance || rule == AtCutover::kNeedsAcceptanceOfKind;
}

std::string Plain(absl::string_view text) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text)),
                             {{"\"", ""}, {" ", "_"}, {"-", "_"}});
}

// Returns the word for --accept-missing that covers only this finding. It needs no quotes in a
// shell, and has no comma.
std::string ExactWord(const Finding& finding) {
  std::string object = Plain(finding.object);
  absl::c_replace_if(
      object, [](char byte) { return !absl::ascii_isalnum(byte) && byte != '.'; }, '_');
  return absl::StrCat(finding.name, ":", object, ":", ShortChecksum(finding.message));
}

// Whether `word` is the name of the finding's object, with or without its schema.
bool NamesObject(absl::string_view word, const Finding& finding) {
  absl::ConsumePrefix(&word, finding.name + ":");
  const std::string object = Plain(finding.object);
  return word == object || absl::EndsWith(object, absl::StrCat(".", word));
}

bool Covers(const std::string& word, const Finding& finding, const std::vector<Finding>& others) {
  if (word == finding.name || word + "s" == finding.name || word == ExactWord(finding)) return true;
  return NamesObject(word, finding) && absl::c_none_of(others, [&](const Finding& other) {
           return CanBeAccepted(other) && other.message != finding.message &&
                  NamesObject(word, other);
         });
}

}  // namespace

absl::Status CheckUnambiguous(const std::vector<std::string>& accepted,
                              const std::map<Oid, catalog::Relation>& relations) {
  for (const std::string& given : accepted) {
    std::vector<std::string> matches;
    for (const auto& [oid, relation] : relations) {
      const std::string name = relation.name.Unquoted();
      if (NamesObject(Plain(given), {.name = "rows_differ", .object = name}))
        matches.push_back(name);
    }
    if (matches.size() < 2) continue;
    return WithHint(absl::InvalidArgumentError(absl::StrFormat(
                        "--accept-missing: \"%s\" could be any of %s", given, ListSome(matches))),
                    "Give it with its schema, or as a refusal gives it.");
  }
  return absl::OkStatus();
}

bool IsAccepted(const Finding& finding, const std::vector<Finding>& others,
                const std::vector<std::string>& accepted) {
  return absl::c_any_of(
      accepted, [&](const std::string& given) { return Covers(Plain(given), finding, others); });
}

Findings ApplyCutoverRules(const std::vector<Finding>& findings,
                           const std::vector<std::string>& accepted) {
  Findings judged;
  for (Finding finding : findings) {
    const AtCutover rule = KindOf(finding).at_cutover;
    if (rule == AtCutover::kBlocks) finding.severity = Severity::kBlocker;
    if (CanBeAccepted(finding) && !IsAccepted(finding, findings, accepted)) {
      finding.severity = Severity::kBlocker;
      absl::StrAppend(
          &finding.fix, " To go on as things are, pass --accept-missing=",
          rule == AtCutover::kNeedsAcceptanceOfKind ? finding.name : ExactWord(finding));
    }
    judged.Add(finding);
  }
  return judged;
}

}  // namespace pgbarge::replicator
