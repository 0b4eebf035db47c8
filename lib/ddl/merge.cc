#include "lib/ddl/merge.h"

#include <map>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "lib/pg/tokens.h"

namespace pgbarge::ddl {
namespace {

// The properties that are compared as single values, and then read back.
constexpr auto kPlainProperties =
    std::to_array({"comment",       "data_type",     "collation",    "generated",
                   "identity_kind", "not_null",      "storage",      "compression",
                   "statistics",    "is_unlogged",   "row_security", "forces_row_security",
                   "is_clustered",  "is_deferrable", "is_deferred",  "is_enforced",
                   "enabled",       "increment",     "minimum",      "maximum",
                   "start",         "cache",         "cycles",       "owned_by",
                   "owner"});

// The properties that are SQL texts.
constexpr auto kPrintedProperties = std::to_array({"default", "definition", "bound"});

// The properties that follow the source whatever the target has. pgbarge itself makes some of them
// differ, and the target may lack what others name.
constexpr auto kFollowedProperties = std::to_array(
    {"replica_identity", "is_replica_identity", "is_valid", "not_null_name", "not_null_is_valid",
     "not_null_no_inherit", "version", "tablespace", "access_method"});

// Lists whose elements come and go one by one.
constexpr auto kSetProperties = std::to_array({"acl", "parents", "entries"});

bool IsCarried(const Json& description, absl::string_view property, const Policy& policy) {
  if (property == "owner") {
    return !policy.no_owner && !IsPart(description) && !IsKind(description, {"extension", "other"});
  }
  if (property == "entries") return !policy.no_acl && !policy.no_owner;
  if (property == "acl") return !policy.no_acl;
  // These cannot be altered. Their text changes only with the names in it.
  return property != "definition" ||
         !IsKind(description, {"index", "constraint", "statistics", "materialized view"});
}

std::string EssentialTokens(const std::string& sql) {
  const std::vector<pg::Token> tokens = pg::Tokenize(sql);
  std::string essential;
  bool is_in_cast = false;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const pg::Token& token = tokens[i];
    const bool is_qualifier =
        i + 1 < tokens.size() && tokens[i + 1].Is(".") && !absl::ascii_isdigit(token.text.front());
    if (token.Is(":")) is_in_cast = true;
    if (is_qualifier || absl::c_any_of(std::array{"(", ")", "[", "]", ".", ":", "varying"},
                                       [&](const char* text) { return token.Is(text); })) {
      continue;
    }
    if (!std::exchange(is_in_cast, false)) absl::StrAppend(&essential, token.text, " ");
  }
  return essential;
}

Json MergeSets(const Json& before, const Json& after, const Json& on_target) {
  Json merged = Json::array();
  for (const Json& element : on_target) {
    if (absl::c_linear_search(after, element) || !absl::c_linear_search(before, element)) {
      merged.push_back(element);
    }
  }
  for (const Json& element : after) {
    if (!absl::c_linear_search(before, element) && !absl::c_linear_search(merged, element)) {
      merged.push_back(element);
    }
  }
  return merged;
}

// A label that has kept its OID on the source was renamed.
Json MergeLabels(const Json& before, const Json& after, Json labels) {
  const Json& former_ids = Member(before, "label_ids");
  const Json& wanted = after["labels"];
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (absl::c_linear_search(labels, wanted[i]) ||
        absl::c_linear_search(Member(before, "labels"), wanted[i])) {
      continue;
    }
    const auto id = absl::c_find(former_ids, after["label_ids"][i]);
    const auto renamed = id == former_ids.end()
                             ? labels.end()
                             : absl::c_find(labels, before["labels"][id - former_ids.begin()]);
    if (renamed != labels.end()) {
      *renamed = wanted[i];
    } else {
      labels.insert(i + 1 < wanted.size() ? absl::c_find(labels, wanted[i + 1]) : labels.end(),
                    wanted[i]);
    }
  }
  return labels;
}

// MAINTAIN is a privilege from PostgreSQL 17, and part of ALL.
Json AdaptPrivileges(const Json& acl, const Policy& policy) {
  Json adapted = Json::array();
  std::map<Json, int> counts;
  for (const Json& entry : acl) {
    if (entry[1] != "MAINTAIN" || policy.target_version >= 170000) adapted.push_back(entry);
    constexpr int kTablePrivileges = 7;
    if (++counts[entry[0]] == kTablePrivileges && policy.source_version < 170000 &&
        policy.target_version >= 170000) {
      adapted.push_back({entry[0], "MAINTAIN", entry[2]});
    }
  }
  return adapted;
}

// `may_replace` says whether the source's value replaces a third one.
void MergeProperty(const Conflict& values, absl::FunctionRef<bool(const Conflict&)> may_replace,
                   Merged& merged) {
  if (values.before == values.after || values.on_target == values.after) return;
  if (values.on_target != values.before && !may_replace(values)) {
    merged.conflicts.push_back(values);
  } else if (values.after.is_null()) {
    merged.wanted[values.property.parent_pointer()].erase(values.property.back());
  } else {
    merged.wanted[values.property] = values.after;
  }
}

bool HaveSameElements(const Json& a, const Json& b) {
  return std::is_permutation(a.begin(), a.end(), b.begin(), b.end());
}

}  // namespace

Json AdaptToTarget(Json description, const Policy& policy) {
  if (description.is_null()) return description;
  if (description.contains("acl")) description["acl"] = AdaptPrivileges(description["acl"], policy);
  if (policy.target_version < 170000 && description.contains("entries")) {
    std::erase_if(description["entries"].get_ref<Json::array_t&>(),
                  [](const Json& entry) { return entry[4] == "MAINTAIN"; });
  }
  if (policy.target_version < 180000) description.erase("not_null_name");
  if (policy.target_version < 150000 && IsKind(description, {"sequence"})) {
    description["is_unlogged"] = false;
  }
  return description;
}

bool AreAlike(const Json& a, const Json& b) {
  return a == b || (a.is_string() && b.is_string() && EssentialTokens(a) == EssentialTokens(b));
}

Merged Merge(const Json& before, const Json& after, const Json& on_target, const Policy& policy) {
  Merged merged = {.wanted = on_target};
  const auto merge = [&](const Json::json_pointer& property, auto may_replace) {
    const auto value = [&](const Json& description) {
      return description.contains(property) ? description[property] : Json();
    };
    const Conflict values = {property, value(before), value(after), value(on_target)};
    MergeProperty(values, may_replace, merged);
  };
  const Json::json_pointer root;
  const auto never = [](const Conflict&) { return false; };
  for (const char* property : kPlainProperties) {
    if (IsCarried(after, property, policy)) merge(root / property, never);
  }
  for (const char* property : kPrintedProperties) {
    if (!IsCarried(after, property, policy)) continue;
    merge(root / property, [&](const Conflict& values) {
      const bool are_texts = values.on_target.is_string() && values.before.is_string();
      return (are_texts && !policy.is_same_version()) ||
             AreAlike(values.on_target, values.before) || AreAlike(values.on_target, values.after);
    });
  }
  for (const char* property : kFollowedProperties) {
    merge(root / property, [](const Conflict&) { return true; });
  }
  std::set<std::string> options;
  for (const Json* description : {&before, &after}) {
    for (const auto& option : Member(*description, "options").items()) {
      options.insert(option.key());
    }
  }
  for (const std::string& option : options) merge(root / "options" / option, never);
  for (const char* property : kSetProperties) {
    if (!IsCarried(after, property, policy)) continue;
    merged.wanted[property] =
        MergeSets(Member(before, property), Member(after, property), Member(on_target, property));
  }
  if (after.contains("labels")) {
    merged.wanted["labels"] = MergeLabels(before, after, Member(on_target, "labels"));
  }
  return merged;
}

std::vector<std::string> FindDifferences(const Json& wanted, const Json& on_target,
                                         const Policy& policy) {
  std::vector<std::string> differences;
  for (const char* property : kPlainProperties) {
    if (IsCarried(wanted, property, policy) &&
        Member(wanted, property) != Member(on_target, property)) {
      differences.emplace_back(property);
    }
  }
  for (const char* property : kPrintedProperties) {
    if (wanted.contains(property) != on_target.contains(property))
      differences.emplace_back(property);
  }
  for (const char* property : {"acl", "parents", "labels", "options"}) {
    if (IsCarried(wanted, property, policy) &&
        !HaveSameElements(Member(wanted, property), Member(on_target, property))) {
      differences.emplace_back(property);
    }
  }
  return differences;
}

bool IsUpToDate(const Json& stored, const Json& now) {
  if (now.is_null() || IsSet(stored, kSkipped) || IsSet(stored, kPredatesCapture) ||
      IsKind(stored, {"other"}))
    return false;
  const auto is_same = [&](const char* property) {
    return AreAlike(Member(stored, property), Member(now, property));
  };
  return absl::c_all_of(kPlainProperties, is_same) && absl::c_all_of(kPrintedProperties, is_same) &&
         absl::c_all_of(kSetProperties, is_same) &&
         absl::c_all_of(std::array{"labels", "options", "is_valid", "version"}, is_same);
}

}  // namespace pgbarge::ddl
