#include "lib/replicator/drift/schema_diff.h"

#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/catalog/objects.h"
#include "lib/replicator/preflight/selection.h"

namespace pgbarge::replicator {
namespace {

using catalog::Object;
using Objects = std::map<std::string, Object>;

constexpr absl::string_view kPrivileges = "privileges on ";

bool IsOwner(const Object& object) { return absl::StartsWith(object.kind, "owner of "); }

absl::StatusOr<Objects> ReadObjects(pg::Connection& server, const state::Replication& replication) {
  ASSIGN_OR_RETURN(const std::vector<Object> objects, catalog::ListObjects(server));
  Objects by_name;
  for (const Object& object : objects) {
    const bool is_acl = absl::StartsWith(object.kind, kPrivileges) || object.kind == "default acl";
    if (is_acl ? !replication.no_acl : !(replication.no_owner && IsOwner(object))) {
      by_name[object.Name()] = object;
    }
  }
  return by_name;
}

// The tables whose definitions do not matter, or that have a finding of their own.
absl::StatusOr<std::set<Oid>> ListIgnoredTables(pg::Connection& source,
                                                const Preflight& preflight) {
  ASSIGN_OR_RETURN(const Selection selection, ReadSelection(source, preflight.replication));
  const std::set<Oid> relevant = selection.WithAncestors(selection.selected);
  std::set<Oid> ignored = source::OidsOf(preflight.unpublished);
  ignored.insert(preflight.to_copy.begin(), preflight.to_copy.end());
  for (const auto& [oid, relation] : selection.relations) {
    if (!relevant.contains(oid)) ignored.insert(oid);
  }
  return ignored;
}

class Comparison {
 public:
  Comparison(const state::Baseline& baseline, Objects source, Objects target, bool same_version,
             Findings& findings)
      : baseline_(baseline),
        source_(std::move(source)),
        target_(std::move(target)),
        same_version_(same_version),
        findings_(findings) {}

  void ReportNewAndAltered(const std::set<Oid>& ignored) {
    const std::set<Oid> absent =
        RelationsThat(source_, [&](const std::string& name) { return !target_.contains(name); });
    std::vector<std::string> never_alike;
    for (const auto& [name, object] : source_) {
      if (ignored.contains(object.table) || IsPartOfAny(object, absent) || Matches(name, object)) {
        continue;
      }
      const auto then = baseline_.find(name);
      const bool is_new = then == baseline_.end();
      // Who creates an object on the target is up to the user.
      if (is_new ? !IsOwner(object) : then->second != object.digest) {
        Report(object, is_new ? "has new" : "has altered", "does not match");
      } else if (!IsOwner(object) && (same_version_ || !target_.contains(name))) {
        never_alike.push_back(name);
      }
    }
    if (never_alike.empty()) return;
    findings_.Warn("object_differs", "schema",
                   "from the start, the target lacks or differs in: " + ListSome(never_alike),
                   "If that is not meant, create or alter them there.");
  }

  void ReportDropped() {
    const auto is_dropped = [&](const std::string& name) {
      return baseline_.contains(name) && !source_.contains(name);
    };
    const std::set<Oid> dropped = RelationsThat(target_, is_dropped);
    for (const auto& [name, object] : target_) {
      if (is_dropped(name) && !IsPartOfAny(object, dropped) && !IsOwner(object)) {
        Report(object, "no longer has", "does");
      }
    }
  }

 private:
  // One finding for a relation is enough.
  static bool IsPartOfAny(const Object& object, const std::set<Oid>& relations) {
    return object.table != object.address.second && relations.contains(object.table);
  }

  static std::set<Oid> RelationsThat(const Objects& objects,
                                     absl::FunctionRef<bool(const std::string&)> holds) {
    std::set<Oid> relations;
    for (const auto& [name, object] : objects) {
      if (object.table != 0 && object.table == object.address.second && holds(name)) {
        relations.insert(object.table);
      }
    }
    return relations;
  }

  bool Matches(const std::string& name, const Object& object) const {
    const auto there = target_.find(name);
    const auto digest = same_version_ ? &Object::digest : &Object::portable_digest;
    return there != target_.end() && there->second.*digest == object.*digest;
  }

  void Report(const Object& object, absl::string_view source_has, absl::string_view target_does) {
    findings_.Warn(
        "schema_drift", object.identity,
        absl::StrFormat("the source %s %s, and the target %s", source_has, object.Name(),
                        target_does),
        "Repeat that DDL on the target; pg_dump --schema-only shows what the source has.");
  }

  const state::Baseline& baseline_;
  Objects source_;
  Objects target_;
  bool same_version_;
  Findings& findings_;
};

}  // namespace

absl::Status FindDrift(Servers& servers, const Preflight& preflight,
                       const std::vector<state::Step>& steps, Findings& findings) {
  if (!preflight.baseline) return absl::OkStatus();
  ASSIGN_OR_RETURN(Objects source, ReadObjects(*servers.source, preflight.replication));
  ASSIGN_OR_RETURN(Objects target, ReadObjects(*servers.target, preflight.replication));
  ASSIGN_OR_RETURN(const std::set<Oid> ignored, ListIgnoredTables(*servers.source, preflight));
  for (const state::Step& step : steps) {
    const auto now = source.find(step.object);
    if (step.stage == state::Stage::kCutover && now != source.end() &&
        preflight.baseline->contains(step.object) &&
        preflight.baseline->at(step.object) == now->second.digest) {
      target.insert(*now);
    }
  }
  Comparison comparison(
      *preflight.baseline, std::move(source), std::move(target),
      servers.source->server_version() / 10000 == servers.target->server_version() / 10000,
      findings);
  comparison.ReportNewAndAltered(ignored);
  comparison.ReportDropped();
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
