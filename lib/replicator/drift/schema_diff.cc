#include "lib/replicator/drift/schema_diff.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "lib/catalog/table_signature.h"

namespace pgbarge::replicator {
namespace {

using catalog::Object;
using enum SchemaChange::Kind;

bool IsOwner(const Object& object) { return absl::StartsWith(object.kind, "owner of "); }

// Whether --no-owner and --no-acl leave the object in the comparison.
bool IsCompared(const Object& object, const state::Replication& replication) {
  const bool is_acl =
      absl::StartsWith(object.kind, "privileges on ") || object.kind == "default acl";
  return is_acl ? !replication.no_acl : !(replication.no_owner && IsOwner(object));
}

// Returns the compared objects of `schema`, without the parts of each relation for whose name
// `is_whole` holds.
std::vector<const Object*> ListCompared(const Schema& schema, const state::Replication& replication,
                                        absl::FunctionRef<bool(const std::string&)> is_whole) {
  std::set<Oid> whole;
  for (const auto& [name, object] : schema.objects) {
    if (object.table != 0 && object.table == object.address.second && is_whole(name))
      whole.insert(object.table);
  }
  std::vector<const Object*> objects;
  for (const auto& [name, object] : schema.objects) {
    const bool is_part = object.table != object.address.second && whole.contains(object.table);
    if (!is_part && IsCompared(object, replication)) objects.push_back(&object);
  }
  return objects;
}

template <typename Map>
typename Map::mapped_type ValueOrEmpty(const Map& map, const typename Map::key_type& key) {
  return map.contains(key) ? map.at(key) : typename Map::mapped_type();
}

bool MayBeRewritten(const source::PublishedTable& table, const state::TableRecord& known,
                    bool is_listed, const Schema& source, const Schema& target) {
  const std::string signature = ValueOrEmpty(source.signatures, table.oid);
  return known.name != table.name || known.stale ||
         catalog::HasChangedShape(known.storage, signature) ||
         (!known.target_storage.empty() &&
          catalog::WasAltered(known.target_storage,
                              ValueOrEmpty(target.signatures, known.target_oid))) ||
         (!is_listed && catalog::MayHaveLeftPublication(known.storage, signature));
}

}  // namespace

namespace {

// Returns what must be equal in an object's descriptions from the two ends.
std::string Object::*ComparedMember(const mapping::TableMapping& mapping, bool same_version) {
  if (mapping.reshapes()) return &Object::definition;
  return same_version ? &Object::digest : &Object::portable_digest;
}

}  // namespace

std::vector<SchemaChange> CompareSchemas(const Preflight& preflight, const TableSets& tables,
                                         const Schema& source, const Schema& target) {
  const state::Baseline& baseline = preflight.facts.baseline;
  const state::Replication& replication = preflight.plan.replication;
  const bool same_version = source.major_version == target.major_version;
  const auto digest = ComparedMember(replication.mapping, same_version);
  std::vector<SchemaChange> changes;

  const auto is_absent = [&](const std::string& name) { return !target.objects.contains(name); };
  for (const Object* object : ListCompared(source, replication, is_absent)) {
    const std::string name = object->Name();
    if (tables.ignored.contains(object->table) ||
        (!is_absent(name) && target.objects.at(name).*digest == object->*digest))
      continue;
    const bool is_new = !baseline.contains(name);
    // Who creates an object on the target is up to the user.
    if (is_new ? !IsOwner(*object) : baseline.at(name) != object->digest) {
      changes.push_back({is_new ? kAdded : kAltered, name, object->identity});
    } else if (!IsOwner(*object) && (same_version || is_absent(name))) {
      changes.push_back({kNeverAlike, name, object->identity});
    }
  }

  const auto is_dropped = [&](const std::string& name) {
    // What one source has dropped stays for the others.
    return baseline.contains(name) && !source.objects.contains(name) &&
           !replication.mapping.has_shares();
  };
  for (const Object* object : ListCompared(target, replication, is_dropped)) {
    if (is_dropped(object->Name()) && !IsOwner(*object))
      changes.push_back({kDropped, object->Name(), object->identity});
  }

  for (const source::PublishedTable& table : preflight.plan.tables) {
    const auto known = preflight.facts.known.find(table.oid);
    if (known != preflight.facts.known.end() && !known->second.pending &&
        MayBeRewritten(table, known->second, tables.listed.contains(table.oid), source, target)) {
      changes.push_back({kRewritten, table.name.ToString(), table.name.Unquoted(), table.oid});
    }
  }
  return changes;
}

}  // namespace pgbarge::replicator
