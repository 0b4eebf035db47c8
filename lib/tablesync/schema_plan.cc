#include "lib/tablesync/schema_plan.h"

#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/base/collect.h"
#include "lib/pg/quote.h"
#include "lib/tablesync/entry_sql.h"

namespace pgbarge::tablesync {
namespace {

using catalog::Address;
using state::Stage;

std::set<Address> Addresses(const std::set<Oid>& tables) {
  return CollectSet(tables, catalog::TableAddress);
}

Stage OwnStage(const TocEntry& entry) {
  if (entry.type == "CONSTRAINT") return Stage::kKeys;
  if (entry.type == "INDEX") return Stage::kIndexes;
  if (entry.type == "FK CONSTRAINT") return Stage::kForeignKeys;
  // On the source these have fired already, and the stream has what they wrote.
  if (FiresDuringReplication(entry)) return Stage::kCutover;
  // A table's owner may have given up REFERENCES, which a foreign key takes.
  const bool revokes_of_owner = entry.type == "ACL" && absl::StartsWith(entry.tag, "TABLE ") &&
                                absl::StartsWith(entry.sql, "REVOKE");
  if (entry.type == "EVENT TRIGGER" || revokes_of_owner) return Stage::kLast;
  // A REVOKE may take away a privilege that the copy needs, but an owner needs those on its schema.
  const bool is_late_grant = entry.type == "ACL" && !absl::StartsWith(entry.tag, "SCHEMA ");
  return entry.follows_data || is_late_grant ? Stage::kRest : Stage::kSchema;
}

bool CreatesInSchema(const TocEntry& entry) {
  return entry.IsOneOf({"TABLE", "FOREIGN TABLE", "VIEW", "MATERIALIZED VIEW", "INDEX",
                        "CONSTRAINT", "STATISTICS", "DOMAIN", "FUNCTION", "PROCEDURE",
                        "AGGREGATE"});
}

// The first stage that is sure to run after a step of `stage`, and that keeps the archive's order.
Stage After(Stage stage) {
  if (stage == Stage::kKeys || stage == Stage::kIndexes) return Stage::kRest;
  return stage == Stage::kForeignKeys ? Stage::kLast : stage;
}

class SchemaPlanner {
 public:
  SchemaPlanner(const SourceSchema& source, const TargetSchema& target,
                const SchemaRequest& request)
      : large_indexes_(source.large_indexes),
        code_(source.code),
        target_(target),
        request_(request) {
    catalog::Dependencies dependents;
    for (const auto& [from, to] : source.dependencies) dependents.emplace(to, from);
    const std::set<Oid> unneeded = UnneededTables(source.dependencies, request);
    std::set<Address> unwanted = Addresses(unneeded);
    unwanted.insert(request.excluded_extensions.begin(), request.excluded_extensions.end());
    left_out_ = catalog::Reach(dependents, std::move(unwanted));
    left_out_.insert(request.hidden.begin(), request.hidden.end());

    // A table also needs what its defaults, indexes and triggers do.
    needed_ = Addresses(request.tables);
    for (const auto& [from, to] : source.dependencies) {
      if (to == catalog::TableAddress(to.second) && request.tables.contains(to.second) &&
          from.first == catalog::kPgAttrdef && !request.hidden.contains(from)) {
        needed_.insert(from);
      }
    }
    for (const catalog::Object& object : source.objects) {
      if (object.address.first == 0) continue;
      objects_[object.address] = &object;
      if (!left_out_.contains(object.address)) {
        if (request.tables.contains(object.table)) needed_.insert(object.address);
      } else if (!unneeded.contains(object.table) && object.kind != "extension") {
        plan_.left_out.push_back(object.Name());
      }
    }
    needed_ = catalog::Reach(source.dependencies, std::move(needed_));
    for (const TocEntry& entry : source.entries) entries_[entry.id] = &entry;
    for (const TocEntry& entry : source.entries) Consider(entry);
    OrderSteps();
  }

  SchemaPlan TakePlan() { return std::move(plan_); }

 private:
  enum class Choice { kLeave, kCreate, kTry };

  struct PlannedStep {
    state::Step step;
    const TocEntry* entry = nullptr;
    int64_t index_pages = 0;
  };

  void OrderSteps() {
    absl::c_stable_sort(steps_, [](const PlannedStep& a, const PlannedStep& b) {
      return std::pair(a.step.stage, -a.index_pages) < std::pair(b.step.stage, -b.index_pages);
    });
    std::map<int, size_t> last_step;  // So far, by the entry's ID.
    for (PlannedStep& planned : steps_) {
      SchemaPlan::Needs& needs = plan_.needs.emplace_back();
      std::vector<const TocEntry*> dependencies = DependenciesOf(*planned.entry);
      // A large key takes two steps.
      dependencies.push_back(planned.entry);
      for (const TocEntry* dependency : dependencies) {
        if (last_step.contains(dependency->id)) needs.steps.push_back(last_step.at(dependency->id));
        needs.has_existing_table |= planned.step.stage > Stage::kRest && !IsCreated(dependency) &&
                                    dependency->IsOneOf({"TABLE", "CONSTRAINT", "INDEX"});
      }
      last_step[planned.entry->id] = plan_.steps.size();
      plan_.steps.push_back(std::move(planned.step));
    }
  }

  // Only a superuser may create an event trigger, and the rows do not need one.
  bool IsOfEventTrigger(const TocEntry& entry) const {
    const auto is_one = [](const TocEntry* other) { return other->type == "EVENT TRIGGER"; };
    return is_one(&entry) || absl::c_any_of(DependenciesOf(entry), is_one);
  }

  const catalog::Object* ObjectOf(const TocEntry& entry) const {
    const auto found = objects_.find(entry.address);
    return found == objects_.end() ? nullptr : found->second;
  }

  // The entries that `entry` depends on directly, as far as the archive has them.
  std::vector<const TocEntry*> DependenciesOf(const TocEntry& entry) const {
    std::vector<const TocEntry*> dependencies;
    for (const int id : entry.dependencies) {
      if (entries_.contains(id)) dependencies.push_back(entries_.at(id));
    }
    return dependencies;
  }

  // The table that `entry` belongs to, or 0. For a grant, a comment or an attachment, that is the
  // table of its first dependency.
  Oid TableOf(const TocEntry& entry) const {
    if (const catalog::Object* object = ObjectOf(entry)) return object->table;
    std::vector<const TocEntry*> dependencies = DependenciesOf(entry);
    if (entry.type == "INDEX ATTACH") {
      // Only its tag tells the partition's index from the parent's, as either may come first.
      std::erase_if(dependencies, [&](const TocEntry* index) {
        return !index->IsOneOf({"INDEX", "CONSTRAINT"}) || index->schema != entry.schema ||
               !absl::EndsWith(" " + index->tag, " " + entry.tag);
      });
    }
    const catalog::Object* dependency =
        dependencies.empty() ? nullptr : ObjectOf(*dependencies.front());
    return dependency == nullptr ? 0 : dependency->table;
  }

  bool IsCreated(const TocEntry* entry) const { return stages_.contains(entry->id); }

  bool IsWanted(const catalog::Object& object) const {
    if (target_.objects.contains(object.Name())) return false;
    const bool is_part = object.table != 0 && object.table != object.address.second;
    if (is_part && object.kind != "sequence") {
      return created_.contains(catalog::TableAddress(object.table));
    }
    // A table that is newer than the request is added later.
    return needed_.contains(object.address) || (request_.whole && object.kind != "table");
  }

  Choice Choose(const TocEntry& entry) const {
    if (left_out_.contains(entry.address) || entry.sql.empty() ||
        entry.IsOneOf({"ENCODING", "STDSTRINGS", "SEARCHPATH", "DATABASE", "DATABASE PROPERTIES",
                       "STATISTICS DATA"}) ||
        absl::StartsWith(entry.tag, "DATABASE ") ||
        (request_.no_acl && entry.IsOneOf({"ACL", "DEFAULT ACL"}))) {
      return Choice::kLeave;
    }
    if (const catalog::Object* object = ObjectOf(entry);
        object != nullptr && entry.type != "DEFAULT ACL") {
      return IsWanted(*object) ? Choice::kCreate : Choice::kLeave;
    }
    return entry.type == "TABLE" ? Choice::kLeave : ChooseByParents(entry);
  }

  // The dependencies that `entry` is part of. It is created if one of them is.
  std::vector<const TocEntry*> ParentsOf(const TocEntry& entry) const {
    std::vector<const TocEntry*> parents = DependenciesOf(entry);
    if (entry.type == "SEQUENCE OWNED BY" && !parents.empty()) {
      parents =
          IsCreated(parents[0]) ? DependenciesOf(*parents[0]) : std::vector<const TocEntry*>();
    }
    if (entry.IsOneOf({"DEFAULT", "SEQUENCE", "SEQUENCE OWNED BY"})) {
      std::erase_if(parents, [](const TocEntry* parent) {
        return !parent->IsOneOf({"TABLE", "FOREIGN TABLE", "VIEW"});
      });
    }
    // A view that needs a key is completed by a rule.
    if (entry.type == "RULE") {
      std::erase_if(parents, [](const TocEntry* parent) { return parent->type != "VIEW"; });
    }
    if (entry.type != "USER MAPPING") return parents;
    // Only its tag tells which server it is for.
    for (const auto& [id, other] : entries_) {
      if (other->type == "SERVER" && absl::EndsWith(entry.tag, " SERVER " + other->tag)) {
        parents.push_back(other);
      }
    }
    return parents;
  }

  // Decides on an entry that only describes other objects: a comment, a grant, a default or an
  // attachment.
  Choice ChooseByParents(const TocEntry& entry) const {
    const std::vector<const TocEntry*> dependencies = ParentsOf(entry);
    const auto is_created = [&](const TocEntry* dependency) { return IsCreated(dependency); };
    if (entry.type == "INDEX ATTACH") {
      // Attaching a table to a parent that is there already attaches its indexes too.
      const auto new_indexes = absl::c_count_if(dependencies, [&](const TocEntry* dependency) {
        return IsCreated(dependency) && dependency->IsOneOf({"INDEX", "CONSTRAINT"});
      });
      return new_indexes >= 2 ? Choice::kCreate : Choice::kLeave;
    }
    if (absl::c_any_of(dependencies, is_created)) return Choice::kCreate;
    const bool is_of_a_relation = absl::c_any_of(dependencies, [&](const TocEntry* dependency) {
      return dependency->address == catalog::TableAddress(dependency->address.second) ||
             left_out_.contains(dependency->address) || dependency->follows_data;
    });
    const bool is_about_what_exists =
        (entry.IsOneOf({"ACL", "DEFAULT ACL", "SCHEMA"}) || entry.tag == "SCHEMA public") &&
        !is_of_a_relation;
    return request_.whole && is_about_what_exists ? Choice::kTry : Choice::kLeave;
  }

  Stage StageOf(const TocEntry& entry) const {
    Stage stage = OwnStage(entry);
    for (const TocEntry* dependency : DependenciesOf(entry)) {
      if (IsCreated(dependency)) {
        // An index of a partition names its parent's, but is attached to it only later.
        const bool are_indexes =
            entry.IsOneOf({"INDEX", "CONSTRAINT"}) && dependency->IsOneOf({"INDEX", "CONSTRAINT"});
        if (!are_indexes) stage = std::max(stage, After(stages_.at(dependency->id)));
      } else if (entry.type == "TABLE ATTACH" && dependency->type == "TABLE") {
        // A parent that is there already would index the table at once, check its foreign keys,
        // and look for its rows in a default partition that has yet to catch up.
        stage = Stage::kLast;
      }
    }
    return stage;
  }

  // Whether its statement can run code of an owner who lacks our rights. The other types of entry
  // evaluate nothing, and the server itself builds an index as the table's owner.
  bool RunsAsOwner(const TocEntry& entry) const {
    if (request_.no_owner || entry.owner.empty() || target_.peers.contains(entry.owner))
      return false;
    if (entry.type == "TABLE ATTACH") {
      return absl::c_any_of(DependenciesOf(entry), [&](const TocEntry* table) {
        return code_.partitions.contains(table->address.second);
      });
    }
    return code_.objects.contains(entry.address) &&
           (CreatesInSchema(entry) || entry.IsOneOf({"CHECK CONSTRAINT", "FK CONSTRAINT", "DEFAULT",
                                                     "POLICY", "RULE", "TRIGGER"}));
  }

  std::string SqlOf(const TocEntry& entry) {
    // An owner keeps its own privileges.
    std::set<std::string> grantees = target_.default_grantees;
    if (RunsAsOwner(entry)) grantees.erase(pg::QuoteIdentifier(entry.owner));
    const bool has_space = target_.tablespaces.contains(entry.tablespace);
    if (!has_space && !entry.tablespace.empty()) plan_.missing_tablespaces.insert(entry.tablespace);
    return absl::StrCat(CreateSql(entry, target_.version, has_space),
                        request_.whole || request_.no_acl ? "" : RevokeSql(entry, grantees),
                        request_.no_owner ? "" : OwnerSql(entry));
  }

  void Consider(const TocEntry& entry) {
    const Choice choice = Choose(entry);
    if (choice == Choice::kLeave) return;
    const catalog::Object* object = ObjectOf(entry);
    const Stage stage = StageOf(entry);
    if (choice == Choice::kCreate) {
      stages_[entry.id] = stage;
      created_.insert(entry.address);
    }
    state::Step step = {
        .stage = stage,
        .object = object != nullptr
                      ? object->Name()
                      : absl::StrCat(absl::AsciiStrToLower(entry.type), " of ", entry.tag),
        .table = TableOf(entry),
        .sql = SqlOf(entry),
        .optional = choice == Choice::kTry || IsOfEventTrigger(entry)};
    if (RunsAsOwner(entry)) {
      step.run_as = entry.owner;
      if (CreatesInSchema(entry)) step.creates_in = entry.schema;
    }
    if (entry.type == "SCHEMA" && step.optional) {
      step.object = "owner of schema " + entry.tag;
      step.sql = request_.no_owner ? "" : OwnerSql(entry);
    }
    const auto found = large_indexes_.find(entry.address);
    const LargeIndex index = found == large_indexes_.end() ? LargeIndex() : found->second;
    if (stage == Stage::kKeys && !index.build_sql.empty()) {
      TocEntry build = entry;
      build.sql = index.build_sql;
      step.stage = Stage::kIndexes;
      step.sql = SqlOf(build);
      steps_.push_back({step, &entry, index.pages});
      step.stage = Stage::kRest;
      step.sql = index.adopt_sql;
    }
    steps_.push_back({step, &entry, step.stage == Stage::kIndexes ? index.pages : 0});
  }

  const LargeIndexes& large_indexes_;
  const catalog::CodeInDdl& code_;
  const TargetSchema& target_;
  const SchemaRequest& request_;
  std::map<Address, const catalog::Object*> objects_;
  std::map<int, const TocEntry*> entries_;
  std::set<Address> needed_;
  std::set<Address> left_out_;

  // Of what is created.
  std::map<int, Stage> stages_;
  std::set<Address> created_;
  std::vector<PlannedStep> steps_;
  SchemaPlan plan_;
};

}  // namespace

std::set<Oid> UnneededTables(const catalog::Dependencies& dependencies,
                             const SchemaRequest& request) {
  const std::set<Address> needed = catalog::Reach(dependencies, Addresses(request.tables));
  std::set<Oid> unneeded = request.unselected;
  std::erase_if(unneeded, [&](Oid table) { return needed.contains(catalog::TableAddress(table)); });
  return unneeded;
}

SchemaPlan PlanSchema(const SourceSchema& source, const TargetSchema& target,
                      const SchemaRequest& request) {
  return SchemaPlanner(source, target, request).TakePlan();
}

}  // namespace pgbarge::tablesync
