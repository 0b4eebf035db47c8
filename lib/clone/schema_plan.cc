#include "lib/clone/schema_plan.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "lib/pg/quote.h"

namespace pgbarge::clone {
namespace {

using catalog::Address;
using state::Stage;

bool IsOneOf(const std::string& type, std::initializer_list<absl::string_view> types) {
  return absl::c_linear_search(types, type);
}

std::set<Address> Addresses(const std::set<Oid>& tables) {
  std::set<Address> addresses;
  for (const Oid table : tables) addresses.insert(catalog::TableAddress(table));
  return addresses;
}

// The archive has no such statement, but its DROP names the object in the same way.
std::string OwnerSql(const Entry& entry) {
  absl::string_view object = absl::StripAsciiWhitespace(entry.drop_sql);
  if (entry.owner.empty()) return "";
  const std::string owner = absl::StrCat(" OWNER TO ", pg::QuoteIdentifier(entry.owner), ";\n");
  if (entry.type == "SCHEMA") return "ALTER SCHEMA " + pg::QuoteIdentifier(entry.tag) + owner;
  if (IsOneOf(entry.type, {"INDEX", "TRIGGER", "RULE", "POLICY", "USER MAPPING"}) ||
      !absl::ConsumePrefix(&object, "DROP ") || !absl::ConsumeSuffix(&object, ";")) {
    return "";
  }
  return absl::StrCat("ALTER ", absl::StripSuffix(object, " CASCADE"), owner);
}

Stage OwnStage(const Entry& entry) {
  if (entry.type == "CONSTRAINT") return Stage::kKeys;
  if (entry.type == "INDEX") return Stage::kIndexes;
  if (entry.type == "FK CONSTRAINT") return Stage::kForeignKeys;
  if (entry.type == "EVENT TRIGGER") return Stage::kLast;
  // On the source these have fired already, and the stream carries what they wrote.
  if (IsOneOf(entry.type, {"TRIGGER", "RULE"}) &&
      (absl::StrContains(entry.sql, " ENABLE ALWAYS ") ||
       absl::StrContains(entry.sql, " ENABLE REPLICA "))) {
    return Stage::kCutover;
  }
  // A grant may take away a privilege that the copy needs.
  return entry.follows_data || entry.type == "ACL" ? Stage::kRest : Stage::kSchema;
}

// The first stage that is sure to run after a step of `stage`, and that keeps the archive's order.
Stage After(Stage stage) {
  if (stage == Stage::kKeys || stage == Stage::kIndexes) return Stage::kRest;
  return stage == Stage::kForeignKeys ? Stage::kLast : stage;
}

class Planner {
 public:
  Planner(const SourceSchema& source, const TargetSchema& target, const SchemaRequest& request)
      : target_(target), request_(request) {
    catalog::Dependencies dependents;
    for (const auto& [from, to] : source.dependencies) dependents.emplace(to, from);
    const std::set<Oid> unneeded = UnneededTables(source.dependencies, request);
    left_out_ = catalog::Reach(dependents, Addresses(unneeded));

    // A table also needs what its defaults, indexes and triggers do.
    needed_ = Addresses(request.tables);
    for (const auto& [from, to] : source.dependencies) {
      if (to == catalog::TableAddress(to.second) && request.tables.contains(to.second) &&
          from.first == kPgAttrdef) {
        needed_.insert(from);
      }
    }
    for (const catalog::Object& object : source.objects) {
      if (object.address.first == 0) continue;
      objects_[object.address] = &object;
      if (!left_out_.contains(object.address)) {
        if (request.tables.contains(object.table)) needed_.insert(object.address);
      } else if (!unneeded.contains(object.table)) {
        plan_.left_out.push_back(object.Name());
      }
    }
    needed_ = catalog::Reach(source.dependencies, std::move(needed_));
    for (const Entry& entry : source.entries) entries_[entry.id] = &entry;
    for (const Entry& entry : source.entries) Consider(entry);
    absl::c_stable_sort(plan_.steps,
                        [](const auto& a, const auto& b) { return a.stage < b.stage; });
  }

  SchemaPlan TakePlan() { return std::move(plan_); }

 private:
  static constexpr Oid kPgAttrdef = 2604;
  enum class Choice { kLeave, kCreate, kTry };

  const catalog::Object* ObjectOf(const Entry& entry) const {
    const auto found = objects_.find(entry.address);
    return found == objects_.end() ? nullptr : found->second;
  }

  // Those that it depends on directly, as far as the archive has them.
  std::vector<const Entry*> Subjects(const Entry& entry) const {
    std::vector<const Entry*> subjects;
    for (const int id : entry.dependencies) {
      if (entries_.contains(id)) subjects.push_back(entries_.at(id));
    }
    return subjects;
  }

  bool IsCreated(const Entry* entry) const { return stages_.contains(entry->id); }

  bool IsWanted(const catalog::Object& object) const {
    if (target_.objects.contains(object.Name())) return false;
    const bool is_part = object.table != 0 && object.table != object.address.second;
    if (is_part && object.kind != "sequence") {
      return created_.contains(catalog::TableAddress(object.table));
    }
    // A table that is newer than the request is taken in later.
    return needed_.contains(object.address) || (request_.whole && object.kind != "table");
  }

  Choice Choose(const Entry& entry) const {
    if (left_out_.contains(entry.address) || entry.sql.empty() ||
        IsOneOf(entry.type, {"ENCODING", "STDSTRINGS", "SEARCHPATH", "DATABASE",
                             "DATABASE PROPERTIES", "STATISTICS DATA"}) ||
        absl::StartsWith(entry.tag, "DATABASE ") ||
        (request_.no_acl && IsOneOf(entry.type, {"ACL", "DEFAULT ACL"}))) {
      return Choice::kLeave;
    }
    if (const catalog::Object* object = ObjectOf(entry)) {
      return IsWanted(*object) ? Choice::kCreate : Choice::kLeave;
    }
    return entry.type == "TABLE" ? Choice::kLeave : ChooseBySubjects(entry);
  }

  // For what says something about other objects: a comment, a grant, a default, an attachment.
  Choice ChooseBySubjects(const Entry& entry) const {
    std::vector<const Entry*> subjects = Subjects(entry);
    if (entry.type == "SEQUENCE OWNED BY" && !subjects.empty()) {
      subjects = IsCreated(subjects[0]) ? Subjects(*subjects[0]) : std::vector<const Entry*>();
    }
    if (IsOneOf(entry.type, {"DEFAULT", "SEQUENCE", "SEQUENCE OWNED BY"})) {
      std::erase_if(subjects, [](const Entry* subject) {
        return !IsOneOf(subject->type, {"TABLE", "FOREIGN TABLE", "VIEW"});
      });
    }
    const auto is_created = [&](const Entry* subject) { return IsCreated(subject); };
    if (entry.type == "INDEX ATTACH") {
      return absl::c_all_of(subjects, is_created) ? Choice::kCreate : Choice::kLeave;
    }
    if (absl::c_any_of(subjects, is_created)) return Choice::kCreate;
    const bool is_of_a_relation = absl::c_any_of(subjects, [&](const Entry* subject) {
      return subject->address == catalog::TableAddress(subject->address.second) ||
             left_out_.contains(subject->address) || subject->follows_data;
    });
    const bool is_about_what_exists =
        IsOneOf(entry.type, {"ACL", "DEFAULT ACL", "SCHEMA"}) && !is_of_a_relation;
    return request_.whole && is_about_what_exists ? Choice::kTry : Choice::kLeave;
  }

  Stage StageOf(const Entry& entry) const {
    Stage stage = OwnStage(entry);
    for (const Entry* subject : Subjects(entry)) {
      if (IsCreated(subject)) {
        // An index of a partition names its parent's, but is attached to it only later.
        const bool are_indexes = IsOneOf(entry.type, {"INDEX", "CONSTRAINT"}) &&
                                 IsOneOf(subject->type, {"INDEX", "CONSTRAINT"});
        if (!are_indexes) stage = std::max(stage, After(stages_.at(subject->id)));
      } else if (entry.type == "TABLE ATTACH" && subject->type == "TABLE") {
        // A parent that is there already would index the table at once, check its foreign keys,
        // and look for its rows in a default partition that has yet to catch up.
        stage = Stage::kLast;
      }
    }
    return stage;
  }

  std::string SqlOf(const Entry& entry) {
    std::string sql;
    if (target_.tablespaces.contains(entry.tablespace)) {
      sql = "SET LOCAL default_tablespace = " + pg::QuoteLiteral(entry.tablespace) + ";\n";
    } else if (!entry.tablespace.empty()) {
      plan_.missing_tablespaces.insert(entry.tablespace);
    }
    if (!IsOneOf(entry.access_method, {"", "heap"})) {
      sql += "SET LOCAL default_table_access_method = " + pg::QuoteLiteral(entry.access_method) +
             ";\n";
    }
    const bool lacks_maintain = target_.version < 170000 && absl::EndsWith(entry.type, "ACL");
    sql += lacks_maintain ? absl::StrReplaceAll(entry.sql, {{",MAINTAIN", ""}, {"MAINTAIN,", ""}})
                          : entry.sql;
    return request_.no_owner ? sql : absl::StrCat(sql, OwnerSql(entry));
  }

  void Consider(const Entry& entry) {
    const Choice choice = Choose(entry);
    if (choice == Choice::kLeave) return;
    const catalog::Object* object = ObjectOf(entry);
    const Stage stage = StageOf(entry);
    if (choice == Choice::kCreate) {
      stages_[entry.id] = stage;
      created_.insert(entry.address);
    }
    plan_.steps.push_back(
        {.stage = stage,
         .object = object != nullptr
                       ? object->Name()
                       : absl::StrCat(absl::AsciiStrToLower(entry.type), " of ", entry.tag),
         .table = object != nullptr ? object->table : 0,
         .sql = SqlOf(entry),
         .optional = choice == Choice::kTry});
  }

  const TargetSchema& target_;
  const SchemaRequest& request_;
  std::map<Address, const catalog::Object*> objects_;
  std::map<int, const Entry*> entries_;
  std::set<Address> needed_;
  std::set<Address> left_out_;

  // Of what is created.
  std::map<int, Stage> stages_;
  std::set<Address> created_;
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
  return Planner(source, target, request).TakePlan();
}

}  // namespace pgbarge::clone
