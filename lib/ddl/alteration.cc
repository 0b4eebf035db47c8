#include "lib/ddl/alteration.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/descriptions.h"
#include "lib/ddl/table_statements.h"
#include "lib/pg/quote.h"
#include "lib/pg/tokens.h"

namespace pgbarge::ddl {
namespace {

// Objects are handled in this order, so that one is named and owned as it should be before its
// parts are looked for.
int Rank(const Json& description) {
  if (IsKind(description, {"schema"})) return 0;
  if (IsKind(description, {"constraint"})) return 2;
  return IsPart(description) || IsKind(description, {"sequence"}) ? 3 : 1;
}

bool IsForeignKey(const Json& description) { return TextOf(description, "constraint_type") == "f"; }

std::string Shown(const Json& value) {
  if (value.is_null()) return "none";
  constexpr size_t kMaxQuote = 200;
  return (value.is_string() ? value.get<std::string>() : capture::JsonText(value))
      .substr(0, kMaxQuote);
}

// CREATE and ALTER change an existing object's privileges only with its owner, or by running a
// script of an extension.
bool KeepsPrivileges(const std::string& tag, const Json& before, const Json& after) {
  return (tag.starts_with("CREATE ") || tag.starts_with("ALTER ")) && !tag.ends_with("EXTENSION") &&
         tag != "ALTER DEFAULT PRIVILEGES" && after.contains("owner") &&
         Member(before, "owner") == after["owner"] && Member(before, "oid") == Member(after, "oid");
}

// COMMENT and GRANT take weak locks or none. Their records may thus show other properties as they
// were before a concurrent command, and that command's record may show outdated privileges.
Json AsFarAsCommandGoes(const std::string& tag, const Json& before, Json after) {
  if (KeepsPrivileges(tag, before, after)) {
    after.erase("acl");
    if (before.contains("acl")) after["acl"] = before["acl"];
  }
  const char* property = tag == "COMMENT" ? "comment" : "acl";
  if (tag != "COMMENT" && tag != "GRANT" && tag != "REVOKE") return after;
  Json changed = WithoutNotes(before);
  changed.erase(property);
  for (const char* key : {property, "oid", "identity", "parent", "schema", "arguments"}) {
    if (after.contains(key)) changed[key] = after[key];
  }
  return changed;
}

}  // namespace

Alteration::Alteration(Context context, const capture::Record& record,
                       std::vector<ObjectChange> changes)
    : context_(std::move(context)), record_(record), changes_(std::move(changes)) {
  for (ObjectChange& change : changes_) {
    if (!change.before.is_null()) {
      change.after = AsFarAsCommandGoes(record.tag, change.before, change.after);
    }
    change.current_as_of = UINT64_MAX;
  }
  absl::c_stable_sort(changes_, [](const ObjectChange& a, const ObjectChange& b) {
    return std::pair(Rank(a.after), OidOf(a.after, "depth")) <
           std::pair(Rank(b.after), OidOf(b.after, "depth"));
  });
}

std::vector<ObjectChange*> Alteration::Select(Kinds kinds) {
  std::vector<ObjectChange*> selected;
  for (ObjectChange& change : changes_) {
    if (change.wanted.is_null() || change.is_owed) continue;
    if (kinds.size() == 0 || IsKind(change.after, kinds)) selected.push_back(&change);
  }
  return selected;
}

absl::Status Alteration::Refresh(const std::vector<ObjectChange*>& changes) {
  std::vector<ObjectChange*> outdated = changes;
  std::erase_if(outdated, [&](const ObjectChange* change) {
    return change->current_as_of == context_.schema.statements();
  });
  ASSIGN_OR_RETURN(std::vector<Json> found,
                   context_.schema.Find(Collect(
                       outdated, [](const ObjectChange* change) { return &change->after; })));
  for (size_t i = 0; i < found.size(); ++i) {
    outdated[i]->current = std::move(found[i]);
    outdated[i]->current_as_of = context_.schema.statements();
  }
  return absl::OkStatus();
}

// An object's statements run as its owner on the target, who need not be the source's. But nobody
// gains rights on the target by taking a name on the source that the target has already.
absl::StatusOr<Rights> Alteration::RightsOf(const ObjectChange& change) {
  const Json& object = change.after;
  const Baseline& baseline = context_.baseline;
  const std::string schema = SchemaOf(object);
  const bool is_in_adopted = absl::c_any_of(changes_, [&](const ObjectChange& other) {
    return other.is_adopted &&
           (OidOf(other.after, "oid") == OidOf(object, "table") || IsKind(other.after, {"schema"}));
  });
  if (change.is_adopted || is_in_adopted ||
      IsSet(baseline.At({catalog::kPgClass, OidOf(object, "table")}), kAdopted) ||
      (Differs(change.before, object, "schema") &&
       (IsSet(baseline.Named("schema " + schema), kAdopted) ||
        IsSet(baseline.Named("schema " + pg::QuoteIdentifier(schema)), kAdopted)))) {
    return Rights{TextOf(object, "owner"), /*is_strict=*/true};
  }
  if (!change.current.is_null()) return Rights{TextOf(change.current, "owner")};
  if (!IsPart(object)) return Rights{context_.policy.no_owner ? "" : TextOf(object, "owner")};
  ASSIGN_OR_RETURN(const pg::Result parent,
                   context_.schema.connection().Query(R"(
      SELECT pg_get_userbyid(coalesce((SELECT relowner FROM pg_class WHERE oid = to_regclass($1)),
                                      (SELECT typowner FROM pg_type WHERE oid = to_regtype($1)),
                                      session_user::regrole)))",
                                                      {TextOf(object, "parent")}));
  return Rights{parent.front().Text(0)};
}

absl::Status Alteration::Run(ObjectChange& change, const Statements& statements,
                             const std::string& settings) {
  if (statements.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Rights own_rights, RightsOf(change));
  for (const Statement& statement : statements) {
    Rights rights = own_rights;
    // To detach takes the parent's owner, and to attach a role that owns both.
    if (!statement.parent.empty() && !rights.is_strict && !rights.owner.empty()) {
      ASSIGN_OR_RETURN(const pg::Result parent,
                       context_.schema.connection().Query(R"(
          SELECT pg_get_userbyid(relowner) FROM pg_class
          WHERE oid = to_regclass($1) AND NOT pg_has_role($2::name, relowner, 'USAGE'))",
                                                          {statement.parent, rights.owner}));
      if (!parent.empty()) rights.owner = parent.front().Text(0);
    }
    RETURN_IF_ERROR(context_.schema.Run(statement, change.after, rights, settings));
  }
  return absl::OkStatus();
}

// All objects are read in one round trip. After that, only one that seems to need a statement is
// read again, as an earlier statement may have done its work.
absl::Status Alteration::Apply(const std::vector<ObjectChange*>& changes, Builder build,
                               bool or_lacks) {
  RETURN_IF_ERROR(Refresh(changes));
  for (ObjectChange* change : changes) {
    const auto statements = [&] {
      return change->current.is_null() && !or_lacks ? Statements()
                                                    : build(change->current, change->wanted);
    };
    if (statements().empty()) continue;
    RETURN_IF_ERROR(Refresh({change}));
    RETURN_IF_ERROR(Run(*change, statements()));
  }
  return absl::OkStatus();
}

absl::Status Alteration::Create(Kinds kinds) {
  const std::vector<ObjectChange*> changes = Select(kinds);
  RETURN_IF_ERROR(Apply(changes, Define, /*or_lacks=*/true));
  return context_.policy.no_owner ? absl::OkStatus() : Apply(changes, SetOwner);
}

absl::Status Alteration::Rename(ObjectChange& change, bool may_be_done) {
  Json former = change.after;
  for (const char* key : {"name", "schema"}) {
    if (former.contains(key)) former[key] = Member(change.before, key);
  }
  ASSIGN_OR_RETURN(change.current, context_.schema.Find(former));
  change.current_as_of = UINT64_MAX;
  if (change.current.is_null() && may_be_done) {
    // The target has been given the new name already. It gets the old one back for a moment, so
    // that the stored descriptions can follow.
    RETURN_IF_ERROR(Refresh({&change}));
    if (change.current.is_null()) return absl::OkStatus();
    change.is_adopted = !context_.policy.no_owner && Differs(change.current, change.after, "owner");
    RETURN_IF_ERROR(Run(change, SetName(change.current, former)));
    ASSIGN_OR_RETURN(change.current, context_.schema.Find(former));
  }
  if (change.current.is_null()) return absl::OkStatus();
  return context_.baseline.FollowRename(
      change.current, [&] { return Run(change, SetName(change.current, change.after)); });
}

// An object that has no description is created or altered by the source's own statement.
absl::Status Alteration::RunText() {
  const bool is_label = record_.tag == "SECURITY LABEL";
  const auto subject = absl::c_find_if(changes_, [&](const ObjectChange& change) {
    return is_label || IsKind(change.after, {"other"});
  });
  if (subject == changes_.end() ||
      absl::c_linear_search(std::array{"COMMENT", "GRANT", "REVOKE", "DROP OWNED"}, record_.tag)) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(Refresh({&*subject}));
  if (subject->before.is_null()) {
    if (!subject->current.is_null() && absl::StartsWith(record_.tag, "CREATE"))
      return absl::OkStatus();
  } else {
    ASSIGN_OR_RETURN(const Json former, context_.schema.Find(subject->before));
    if (former.is_null()) return absl::OkStatus();
  }
  const std::string statement = capture::FindStatement(record_.query, record_.tag);
  if (statement.empty()) {
    return Refusal(
        absl::StrFormat("%s is carried only by the text of its statement, and that was in a "
                        "function, or one of several like it in its query",
                        FullName(subject->after)),
        "Make this change on the target yourself, and run again.");
  }
  RETURN_IF_ERROR(
      context_.schema.Run({statement, Statement::Kind::kRunsCode}, subject->after,
                          {context_.policy.no_owner ? "" : record_.author, /*is_strict=*/true},
                          absl::StrCat("SELECT pg_catalog.set_config('search_path', ",
                                       pg::QuoteLiteral(record_.search_path), ", true);")));
  return absl::OkStatus();
}

absl::Status Alteration::Prepare() {
  bool is_first = true;
  for (ObjectChange& change : changes_) {
    if (change.before.is_null() || IsKind(change.after, {"other"}) ||
        !(Differs(change.before, change.after, "name") ||
          Differs(change.before, change.after, "schema"))) {
      continue;
    }
    RETURN_IF_ERROR(Rename(change, std::exchange(is_first, false)));
  }
  std::vector<ObjectChange*> all;
  for (ObjectChange& change : changes_) all.push_back(&change);
  RETURN_IF_ERROR(Refresh(all));
  for (ObjectChange& change : changes_) change.was_there = !change.current.is_null();
  RETURN_IF_ERROR(RunText());
  RETURN_IF_ERROR(Refresh(all));
  for (ObjectChange& change : changes_) {
    RETURN_IF_ERROR(Decide(change));
  }
  return absl::OkStatus();
}

absl::Status Alteration::Decide(ObjectChange& change) {
  const Policy& policy = context_.policy;
  const Json& have = change.current;
  const Json after = AdaptToTarget(change.after, policy);
  if (IsSet(after, "is_typed") && have.is_null() && change.before.is_null()) {
    return Refusal(FullName(after) + " is a typed table, which is not carried",
                   "Create it on the target yourself, and run again.");
  }
  if (!policy.no_owner && change.was_there && !IsPart(after) && !IsKind(after, {"extension"}) &&
      (change.before.is_null() || change.is_adopted || IsSet(change.before, kAdopted))) {
    ASSIGN_OR_RETURN(const bool is_peer, context_.schema.IsPeer(TextOf(after, "owner")));
    change.is_adopted = !is_peer && Differs(have, after, "owner");
  }
  // The sequence of a table that is not selected may be that of the target's own table.
  if (after.contains("owning_table") && !after.contains("owned_by") && have.contains("owned_by") &&
      !change.before.contains("owned_by")) {
    return absl::OkStatus();
  }
  // Until the cutover, the target lacks a trigger of the first copy that would fire under apply.
  const bool is_held_back =
      FiresOnReplica(change.before) || context_.baseline.IsOwed(change.before);
  if (change.before.is_null() || (is_held_back && !FiresOnReplica(have))) {
    if (change.was_there && !is_held_back) {
      RETURN_IF_ERROR(CheckIsSame(change));
    }
    // What the target has already stays as it is.
    change.wanted = change.was_there && !is_held_back ? have : after;
  } else if (!have.is_null()) {
    Merged merged = Merge(AdaptToTarget(change.before, policy), after, have, policy);
    for (const Conflict& conflict : merged.conflicts) {
      RETURN_IF_ERROR(Resolve(change, conflict));
    }
    change.wanted = std::move(merged.wanted);
  }
  if (change.wanted.is_null()) return absl::OkStatus();
  if (FiresOnReplica(change.wanted) && !FiresOnReplica(have)) change.wanted["enabled"] = "O";
  return DropUnavailable(change);
}

// The target's object may only share the name of the source's new one. A table that the target has
// already may differ from the source's as it likes.
absl::Status Alteration::CheckIsSame(const ObjectChange& change) const {
  if (change.is_of_new_table) return absl::OkStatus();
  for (const char* property : {"data_type", "definition"}) {
    const Conflict conflict = {Json::json_pointer() / property, Json(),
                               Member(change.after, property), Member(change.current, property)};
    // Another version prints a query in other words.
    const bool is_comparable = context_.policy.is_same_version() ||
                               IsKind(change.after, {"column", "index", "constraint", "domain"});
    if (!is_comparable || AreAlike(conflict.after, conflict.on_target)) continue;
    RETURN_IF_ERROR(Resolve(change, conflict));
  }
  return absl::OkStatus();
}

// A target that was given a whole migration first is ahead of each record but the last.
absl::Status Alteration::Resolve(const ObjectChange& change, const Conflict& conflict) const {
  ASSIGN_OR_RETURN(const Json now, context_.describe_on_source(change.after));
  if (!now.is_null() &&
      AreAlike(conflict.on_target,
               now.contains(conflict.property) ? now[conflict.property] : Json())) {
    return absl::OkStatus();
  }
  return Refusal(
      absl::StrFormat("%s: the source has changed its %s from %s to %s, and on the target it is %s",
                      FullName(change.after),
                      absl::StrReplaceAll(conflict.property.back(), {{"_", " "}}),
                      Shown(conflict.before), Shown(conflict.after), Shown(conflict.on_target)),
      change.before.is_null()
          ? "Rename or drop the target's own, or make it like the source's, and run again."
          : "Give it one of the source's two values on the target, and run again.");
}

// As in the initial copy, the target's default stands in for a tablespace or a version of an
// extension that it does not have.
absl::Status Alteration::DropUnavailable(ObjectChange& change) {
  for (const char* property : {"tablespace", "version"}) {
    if (!change.wanted.contains(property) || !Differs(change.current, change.wanted, property))
      continue;
    ASSIGN_OR_RETURN(const pg::Result available,
                     context_.schema.connection().Query(R"(
        SELECT FROM pg_tablespace WHERE $1 = 'tablespace' AND spcname = $2
        UNION ALL SELECT FROM pg_available_extension_versions
        WHERE $1 = 'version' AND version = $2 AND name = $3)",
                                                        {property, TextOf(change.wanted, property),
                                                         TextOf(change.wanted, "name")}));
    if (available.empty()) change.wanted.erase(property);
  }
  return absl::OkStatus();
}

absl::Status Alteration::SetExtensions() {
  for (ObjectChange* change : Select({"extension"})) {
    RETURN_IF_ERROR(Refresh({change}));
    const Json& want = change->wanted;
    // Across major versions, the target's own version of a new extension fits it best.
    const bool is_new = change->current.is_null();
    const bool names_version = want.contains("version") &&
                               Differs(change->current, want, "version") &&
                               (context_.policy.is_same_version() || !is_new);
    const std::string version = pg::QuoteLiteral(TextOf(want, "version"));
    if (is_new) {
      RETURN_IF_ERROR(Run(*change, {{absl::StrCat("CREATE EXTENSION ", QuotedName(want), " SCHEMA ",
                                                  pg::QuoteIdentifier(TextOf(want, "schema")),
                                                  names_version ? " VERSION " + version : ""),
                                     Statement::Kind::kRunsCode}}));
      RETURN_IF_ERROR(Refresh({change}));
      change->wanted = change->current;
    } else if (names_version && !Differs(change->current, change->before, "version")) {
      RETURN_IF_ERROR(
          Run(*change, {{absl::StrCat("ALTER ", Reference(want), " UPDATE TO ", version),
                         Statement::Kind::kRunsCode}}));
    }
  }
  return absl::OkStatus();
}

absl::Status Alteration::CreateTables() {
  std::map<Oid, std::vector<const Json*>> columns;
  for (const ObjectChange* column : Select({"column"})) {
    columns[OidOf(column->after, "table")].push_back(&column->wanted);
  }
  const std::vector<ObjectChange*> tables = Select({"table"});
  RETURN_IF_ERROR(Apply(
      tables,
      [&](const Json& have, const Json& want) {
        return have.is_null() ? CreateTable(want, columns[OidOf(want, "oid")]) : Statements();
      },
      /*or_lacks=*/true));
  if (!context_.policy.no_owner) {
    RETURN_IF_ERROR(Apply(tables, SetOwner));
  }
  return Apply(tables, Detach);
}

absl::Status Alteration::AddColumns() {
  const std::vector<ObjectChange*> columns = Select({"column"});
  // A partitioned table has no rows, so only its partitions tell what the old ones have got.
  std::map<std::string, Json> values;
  for (const ObjectChange* column : columns) {
    if (!column->was_there && column->after.contains("missing_value")) {
      values.emplace(TextOf(column->after, "name"), column->after["missing_value"]);
    }
  }
  return Apply(
      columns,
      [&](const Json& have, const Json& want) {
        return have.is_null() ? AddColumn(want, values[TextOf(want, "name")]) : Statements();
      },
      /*or_lacks=*/true);
}

// A table's columns change their types in one statement, as a constraint may tie them together.
namespace {

// Returns a statement that fails if a column's new type would alter another source's values.
Statements KeepOthersValues(const capture::Record& record, const ObjectChange& column) {
  const auto table = absl::c_find_if(record.tables, [&](const capture::TableNews& news) {
    return news.oid == OidOf(column.after, "table");
  });
  if (table == record.tables.end() || table->own_rows.empty() ||
      !Differs(column.current, column.wanted, "data_type"))
    return {};
  const std::string name = QuotedName(column.current);
  const std::string body = absl::StrFormat(
      R"(
      BEGIN IF EXISTS (SELECT FROM %1$s WHERE (%2$s) IS NOT TRUE AND %3$s::%4$s::pg_catalog.text::%5$s::pg_catalog.text
                       OPERATOR(pg_catalog.<>) %3$s::pg_catalog.text COLLATE pg_catalog."C")
      THEN RAISE USING MESSAGE = %6$s; END IF; END)",
      table->target_name.Quoted(), table->own_rows, name, TextOf(column.wanted, "data_type"),
      TextOf(column.current, "data_type"),
      pg::QuoteLiteral("the new type of column " + name + " would alter another source's values"));
  return {{"DO " + pg::QuoteLiteral(body), Statement::Kind::kRunsCode}};
}

}  // namespace

absl::Status Alteration::SetColumnTypes(const std::set<Oid>& emptied) {
  std::vector<ObjectChange*> columns = Select({"column"});
  RETURN_IF_ERROR(Refresh(columns));
  std::erase_if(columns, [](const ObjectChange* column) {
    return column->current.is_null() ||
           ColumnTypeClauses(column->current, column->wanted, true).empty();
  });
  // The statement reaches the table's children too.
  const bool has_rows = absl::c_any_of(columns, [&](const ObjectChange* column) {
    return TextOf(column->after, "relkind") == "r" &&
           !emptied.contains(OidOf(column->after, "table"));
  });
  for (auto first = columns.begin(); first != columns.end();) {
    const auto last = std::find_if(first, columns.end(), [&](const ObjectChange* column) {
      return Differs(column->after, (*first)->after, "table");
    });
    const std::vector<ObjectChange*> of_table(std::exchange(first, last), last);
    RETURN_IF_ERROR(Refresh(of_table));
    std::vector<std::string> clauses = Collect(of_table, [&](const ObjectChange* column) {
      return ColumnTypeClauses(column->current, column->wanted, has_rows);
    });
    std::erase(clauses, "");
    if (clauses.empty()) continue;
    for (ObjectChange* column : of_table) {
      RETURN_IF_ERROR(Run(*column, KeepOthersValues(record_, *column)));
    }
    // The author's time zone decides what a timestamp becomes.
    RETURN_IF_ERROR(
        Run(*of_table.front(),
            {{AlterParentSql(of_table.front()->after) + " " + absl::StrJoin(clauses, ", "),
              Statement::Kind::kRunsCode}},
            "SET LOCAL TimeZone = " + pg::QuoteLiteral(record_.time_zone) + ";"));
  }
  return absl::OkStatus();
}

absl::Status Alteration::DefineColumns(const std::set<Oid>& emptied) {
  // A new type makes the target check a foreign key again, for which both tables need their rows.
  for (ObjectChange* key : Select({"constraint"})) {
    const auto lacks_rows = [&](const char* side) {
      return emptied.contains(OidOf(key->after, side)) ||
             context_.is_unsettled(OidOf(key->after, side));
    };
    if (!IsForeignKey(key->after) ||
        !(lacks_rows("table") || lacks_rows("referenced") || !emptied.empty()))
      continue;
    RETURN_IF_ERROR(Refresh({key}));
    if (!key->current.is_null()) {
      RETURN_IF_ERROR(
          Run(*key, {{DropSql(key->current, /*only=*/false), Statement::Kind::kRunsCode}}));
    }
  }
  RETURN_IF_ERROR(Create({"schema"}));
  RETURN_IF_ERROR(SetExtensions());
  RETURN_IF_ERROR(Create({"enum", "composite", "domain", "routine", "sequence"}));
  for (ObjectChange* type : Select({"enum"})) {
    RETURN_IF_ERROR(Refresh({type}));
    const auto run = [&] { return Run(*type, SetLabels(type->current, type->wanted)); };
    const bool renames =
        Differs(type->current, type->wanted, "labels") &&
        Member(type->current, "labels").size() == Member(type->wanted, "labels").size();
    RETURN_IF_ERROR(renames ? context_.baseline.FollowRename(type->current, run) : run());
  }
  RETURN_IF_ERROR(Apply(Select({"domain"}), SetDomain));
  RETURN_IF_ERROR(CreateTables());
  RETURN_IF_ERROR(Create({"view", "materialized view"}));
  RETURN_IF_ERROR(AddColumns());
  RETURN_IF_ERROR(SetColumnTypes(emptied));
  RETURN_IF_ERROR(Apply(Select({"column"}), SetColumn));
  // A statement for a parent may have undone what a child has of its own.
  std::vector<ObjectChange*> inherited = Select({"column"});
  std::erase_if(inherited,
                [](const ObjectChange* column) { return OidOf(column->after, "depth") == 0; });
  RETURN_IF_ERROR(Apply(inherited, SetColumn));

  std::map<std::string, Json> sequences;
  for (const ObjectChange* sequence : Select({"sequence"})) {
    if (IsSet(sequence->after, "is_of_identity")) {
      sequences[TextOf(sequence->after, "owned_by")] = sequence->wanted;
    }
  }
  return Apply(Select({"column"}), [&](const Json& have, const Json& want) {
    return SetIdentity(have, want, sequences[TextOf(want, "identity")]);
  });
}

absl::Status Alteration::SetConstraints(bool foreign_keys) {
  std::vector<ObjectChange*> constraints = Select({"constraint"});
  std::erase_if(constraints, [&](ObjectChange* constraint) {
    const Json& after = constraint->after;
    if (IsForeignKey(after) != foreign_keys) return true;
    constraint->is_owed = foreign_keys && (context_.is_unsettled(OidOf(after, "table")) ||
                                           context_.is_unsettled(OidOf(after, "referenced")));
    return constraint->is_owed;
  });
  std::set<std::pair<std::string, std::string>> indexes;
  for (const ObjectChange* index : Select({"index"})) {
    if (index->was_there)
      indexes.emplace(TextOf(index->after, "parent"), TextOf(index->after, "name"));
  }
  RETURN_IF_ERROR(Apply(
      constraints,
      [&](const Json& have, const Json& want) {
        if (!have.is_null()) return Statements();
        return AddConstraint(want,
                             indexes.contains({TextOf(want, "parent"), TextOf(want, "name")}));
      },
      /*or_lacks=*/true));
  return Apply(constraints, SetConstraint);
}

absl::Status Alteration::SetTriggers() {
  RETURN_IF_ERROR(Create({"trigger", "rule", "policy", "statistics"}));
  const std::vector<ObjectChange*> triggers = Select({"trigger", "rule"});
  RETURN_IF_ERROR(Apply(triggers, SetEnabled));
  for (const ObjectChange* trigger : triggers) {
    if (FiresOnReplica(trigger->wanted) ||
        !(FiresOnReplica(trigger->before) || FiresOnReplica(trigger->after))) {
      continue;
    }
    RETURN_IF_ERROR(context_.baseline.PlanForCutover(trigger->after, FullName(trigger->before)));
  }
  return absl::OkStatus();
}

absl::Status Alteration::Finish() {
  RETURN_IF_ERROR(SetConstraints(/*foreign_keys=*/false));
  RETURN_IF_ERROR(Create({"index"}));
  RETURN_IF_ERROR(Apply(Select({"table"}), Attach));
  // A partitioned index is valid once its partitions' are, so the deepest go first.
  std::vector<ObjectChange*> indexes = Select({"index"});
  absl::c_reverse(indexes);
  RETURN_IF_ERROR(Apply(indexes, Attach));
  // Marking an index as clustered unmarks the table's others, and unmarking one unmarks all.
  std::vector<ObjectChange*> relations = Select({"table", "materialized view", "index"});
  absl::c_stable_partition(relations, [](const ObjectChange* relation) {
    return !IsSet(relation->wanted, "is_clustered");
  });
  RETURN_IF_ERROR(Apply(relations, SetRelation));
  RETURN_IF_ERROR(SetConstraints(/*foreign_keys=*/true));
  const std::vector<ObjectChange*> sequences = Select({"sequence"});
  // Before PostgreSQL 15 every sequence is logged. The target's then goes by its table.
  if (context_.policy.source_version < 150000) {
    RETURN_IF_ERROR(Refresh(sequences));
    for (ObjectChange* sequence : sequences) {
      sequence->wanted["is_unlogged"] = IsSet(sequence->current, "is_unlogged");
    }
  }
  RETURN_IF_ERROR(Apply(sequences, SetSequence));
  RETURN_IF_ERROR(SetTriggers());
  RETURN_IF_ERROR(Apply(
      Select({"table", "view", "materialized view", "index", "column", "statistics"}), SetOptions));
  RETURN_IF_ERROR(Apply(Select({}), SetComment));
  if (!context_.policy.no_acl) {
    // Revoking a privilege on a table revokes it on the columns too.
    RETURN_IF_ERROR(Apply(Select({"schema", "table", "view", "materialized view", "sequence",
                                  "enum", "composite", "domain", "routine", "other"}),
                          SetPrivileges));
    RETURN_IF_ERROR(Apply(Select({"column"}), SetPrivileges));
    RETURN_IF_ERROR(Apply(Select({"default privileges"}), SetDefaultPrivileges));
  }
  return ReadBack();
}

absl::Status Alteration::ReadBack() {
  const std::vector<ObjectChange*> changes = Select({});
  RETURN_IF_ERROR(Refresh(changes));
  for (const ObjectChange* change : changes) {
    const Json& have = change->current;
    if (IsKind(change->after, {"other"}) ||
        (have.is_null() && IsSet(change->after, "is_inherited")))
      continue;
    std::vector<std::string> differences = FindDifferences(change->wanted, have, context_.policy);
    // Only from PostgreSQL 17 do a partition's columns share the identity of its parent's.
    if (OidOf(change->after, "depth") > 0 || OidOf(change->before, "depth") > 0)
      std::erase(differences, "identity_kind");
    if (!have.is_null() && differences.empty()) continue;
    return Refusal(
        have.is_null()
            ? FullName(change->after) + " is missing on the target after the statements for it"
            : absl::StrFormat(
                  "%s: its %s is %s on the target after the statements for it, and not %s",
                  FullName(change->after), differences[0], Shown(Member(have, differences[0])),
                  Shown(Member(change->wanted, differences[0]))),
        "Make this change on the target yourself, and run again.");
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::ddl
