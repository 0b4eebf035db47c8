#include "lib/replicator/drift.h"

#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/catalog/objects.h"
#include "lib/replicator/selection.h"

namespace pgbarge::replicator {
namespace {

using catalog::Object;
using Objects = std::map<std::string, Object>;

constexpr absl::string_view kPrivileges = "privileges on ";
constexpr const char* kRepeatIt =
    "Repeat that DDL on the target; pg_dump --schema-only shows what the source has.";

absl::StatusOr<Objects> ReadObjects(pg::Connection& server, bool no_acl) {
  ASSIGN_OR_RETURN(const std::vector<Object> objects, catalog::ListObjects(server));
  Objects by_name;
  for (const Object& object : objects) {
    if (!no_acl || !absl::StartsWith(object.kind, kPrivileges)) by_name[object.Name()] = object;
  }
  return by_name;
}

// The tables whose definitions do not matter, or that have a finding of their own.
absl::StatusOr<std::set<Oid>> ListIgnoredTables(pg::Connection& source, const Survey& survey) {
  ASSIGN_OR_RETURN(const Selection selection, ReadSelection(source, survey.replication));
  const std::set<Oid> relevant = selection.WithAncestors(selection.selected);
  std::set<Oid> ignored = OidsOf(survey.unpublished);
  ignored.insert(survey.to_copy.begin(), survey.to_copy.end());
  for (const auto& [oid, relation] : selection.relations) {
    if (!relevant.contains(oid)) ignored.insert(oid);
  }
  return ignored;
}

// One finding for a table is enough.
bool IsPartOfAny(const Object& object, const std::set<Oid>& tables) {
  return object.table != object.address.second && tables.contains(object.table);
}

}  // namespace

absl::Status FindDrift(Servers& servers, const Survey& survey, Findings& findings) {
  if (!survey.baseline) return absl::OkStatus();
  const state::Baseline& baseline = *survey.baseline;
  ASSIGN_OR_RETURN(const Objects source, ReadObjects(*servers.source, survey.replication.no_acl));
  ASSIGN_OR_RETURN(const Objects target, ReadObjects(*servers.target, survey.replication.no_acl));
  ASSIGN_OR_RETURN(const std::set<Oid> ignored, ListIgnoredTables(*servers.source, survey));
  std::set<Oid> absent;
  for (const auto& [name, object] : source) {
    if (object.table == object.address.second && object.table != 0 && !target.contains(name)) {
      absent.insert(object.table);
    }
  }

  std::vector<std::string> never_there;
  for (const auto& [name, object] : source) {
    const auto then = baseline.find(name);
    const auto there = target.find(name);
    if (ignored.contains(object.table) || IsPartOfAny(object, absent) ||
        (there != target.end() && there->second.digest == object.digest)) {
      continue;
    }
    if (then == baseline.end() || then->second != object.digest) {
      findings.Warn("schema_drift", object.identity,
                    absl::StrFormat("the source has %s %s, and the target does not match",
                                    then == baseline.end() ? "new" : "altered", name),
                    kRepeatIt);
    } else if (there == target.end()) {
      never_there.push_back(name);
    }
  }
  // A dropped table is enough for its columns, constraints and so on.
  std::set<Oid> dropped;
  const auto is_dropped = [&](const std::string& name) {
    return baseline.contains(name) && !source.contains(name);
  };
  for (const auto& [name, object] : target) {
    if (object.table == object.address.second && is_dropped(name)) dropped.insert(object.table);
  }
  dropped.erase(0);
  for (const auto& [name, object] : target) {
    if (!is_dropped(name) || IsPartOfAny(object, dropped)) continue;
    findings.Warn("schema_drift", object.identity,
                  absl::StrFormat("the source no longer has %s, and the target does", name),
                  kRepeatIt);
  }
  if (!never_there.empty()) {
    findings.Warn(
        "object_missing", "schema",
        "the target lacks what the source has had from the start: " + ListSome(never_there),
        "If that is not meant, create them there.");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<catalog::PublishedTable>> FindRewrittenTables(pg::Connection& source,
                                                                         const Survey& survey) {
  const std::set<Oid> oids = OidsOf(survey.tables);
  ASSIGN_OR_RETURN(auto storage, catalog::DescribeStorage(source, {oids.begin(), oids.end()}));
  std::vector<catalog::PublishedTable> tables = survey.tables;
  std::erase_if(tables, [&](const catalog::PublishedTable& table) {
    const auto known = survey.known.find(table.oid);
    return known == survey.known.end() || known->second.pending ||
           !catalog::WasRewritten(known->second.storage, storage[table.oid]);
  });
  return tables;
}

}  // namespace pgbarge::replicator
