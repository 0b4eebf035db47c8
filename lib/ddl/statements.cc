#include "lib/ddl/statements.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/pg/quote.h"
#include "lib/pg/tokens.h"

namespace pgbarge::ddl {
namespace {

using enum Statement::Kind;

std::string OptionsList(const Json& options) {
  std::vector<std::string> list;
  for (const auto& option : options.items()) {
    list.push_back(option.key() + " = " + pg::QuoteLiteral(option.value().get<std::string>()));
  }
  return absl::StrJoin(list, ", ");
}

std::string SequenceOptions(const Json& sequence) {
  return absl::StrFormat("AS %s %s", TextOf(sequence, "data_type"), SequenceLimits(sequence));
}

// What follows ON in GRANT.
std::string GrantedObject(const Json& object) {
  if (IsKind(object, {"column"})) return "TABLE " + TextOf(object, "parent");
  const std::string identity = TextOf(object, "identity");
  if (object.contains("arguments")) return "ROUTINE " + identity;
  if (object.contains("labels")) return "TYPE " + identity;
  return IsKind(object, {"schema", "sequence"}) ? Reference(object) : "TABLE " + identity;
}

Statements CreateStatements(const Json& want) {
  const std::string identity = TextOf(want, "identity");
  const std::string definition = TextOf(want, "definition");
  if (IsKind(want, {"schema"})) return {{"CREATE SCHEMA " + identity}};
  if (IsKind(want, {"composite"})) return {{absl::StrCat("CREATE TYPE ", identity, " AS ()")}};
  if (IsKind(want, {"enum"})) {
    const auto quote = [](std::string* list, const Json& label) {
      *list += pg::QuoteLiteral(label.get<std::string>());
    };
    return {{absl::StrFormat("CREATE TYPE %s AS ENUM (%s)", identity,
                             absl::StrJoin(Member(want, "labels"), ", ", quote))}};
  }
  if (IsKind(want, {"domain"})) {
    return {{absl::StrCat("CREATE DOMAIN ", identity, " AS ", TypeWithCollation(want))}};
  }
  if (IsKind(want, {"sequence"})) {
    if (IsSet(want, "is_of_identity")) return {};
    return {{absl::StrCat("CREATE SEQUENCE ", identity, " ", SequenceOptions(want))}};
  }
  if (IsKind(want, {"view", "materialized view"})) {
    const bool is_view = IsKind(want, {"view"});
    const std::string options = OptionsList(Member(want, "options"));
    return {{absl::StrCat("CREATE ", is_view ? "OR REPLACE " : "", Reference(want),
                          options.empty() ? "" : " WITH (" + options + ")", " AS ", definition,
                          is_view ? "" : " WITH NO DATA"),
             kCreates}};
  }
  if (IsKind(want, {"policy"})) {
    return {{absl::StrCat("CREATE POLICY ", identity, " ", definition), kRunsCode}};
  }
  return {{definition, IsKind(want, {"trigger", "rule"}) ? kRunsCode : kCreates}};
}

}  // namespace

std::string TypeWithCollation(const Json& description) {
  const std::string collation = TextOf(description, "collation");
  return TextOf(description, "data_type") + (collation.empty() ? "" : " COLLATE " + collation);
}

std::string SequenceLimits(const Json& sequence) {
  return absl::StrFormat("INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %sCYCLE",
                         TextOf(sequence, "increment"), TextOf(sequence, "minimum"),
                         TextOf(sequence, "maximum"), TextOf(sequence, "start"),
                         TextOf(sequence, "cache"), IsSet(sequence, "cycles") ? "" : "NO ");
}

std::string AlterParentSql(const Json& part, bool only) {
  const std::string parent = TextOf(part, "parent");
  if (!part.contains("table")) return "ALTER DOMAIN " + parent;
  if (TextOf(part, "relkind") == "c") return "ALTER TYPE " + parent;
  return absl::StrCat("ALTER TABLE ", only ? "ONLY " : "", parent);
}

Statements SetName(const Json& have, const Json& want) {
  // An index moves with its table. Only --rename-table has one command change both the name and the
  // schema.
  if (Differs(have, want, "schema") && !IsPart(have)) {
    const std::string move = " SET SCHEMA " + pg::QuoteIdentifier(TextOf(want, "schema"));
    if (!Differs(have, want, "name")) return {{"ALTER " + Reference(have) + move}};
    // Either schema may have an object of the other name.
    Json moving = have;
    const auto in_schema_of = [&](const Json& place) {
      moving["identity"] = catalog::TableName{TextOf(place, "schema"), "pgbarge_moving"}.Quoted();
      return "ALTER " + Reference(moving);
    };
    return {{"ALTER " + Reference(have) + " RENAME TO pgbarge_moving"},
            {in_schema_of(have) + move},
            {in_schema_of(want) + " RENAME TO " + QuotedName(want)}};
  }
  if (!Differs(have, want, "name") || IsSet(have, "is_inherited")) return {};
  if (!IsKind(have, {"column", "constraint"})) {
    return {{absl::StrCat("ALTER ", Reference(have), " RENAME TO ", QuotedName(want))}};
  }
  const char* word = TextOf(have, "relkind") == "c" ? "ATTRIBUTE" : "COLUMN";
  return {{absl::StrFormat("%s RENAME %s %s TO %s", AlterParentSql(have),
                           IsKind(have, {"column"}) ? word : "CONSTRAINT", QuotedName(have),
                           QuotedName(want))}};
}

Statements SetOwner(const Json& have, const Json& want) {
  if (!Differs(have, want, "owner") || IsPart(have) || have.contains("owned_by") ||
      IsKind(have, {"extension", "other"})) {
    return {};
  }
  return {{absl::StrCat("ALTER ", Reference(have), " OWNER TO ",
                        pg::QuoteIdentifier(TextOf(want, "owner")))}};
}

Statements SetOptions(const Json& have, const Json& want) {
  const std::string alter = IsKind(have, {"column"})
                                ? AlterParentSql(have, true) + " ALTER " + QuotedName(have)
                                : "ALTER " + Reference(have);
  Statements statements;
  for (const auto& option : Member(have, "options").items()) {
    if (Member(want, "options").contains(option.key())) continue;
    statements.push_back({absl::StrCat(alter, " RESET (", option.key(), ")")});
  }
  Json changed;
  for (const auto& option : Member(want, "options").items()) {
    if (Member(Member(have, "options"), option.key()) != option.value()) {
      changed[option.key()] = option.value();
    }
  }
  if (!changed.empty()) statements.push_back({alter + " SET (" + OptionsList(changed) + ")"});
  if (Differs(have, want, "statistics")) {
    statements.push_back({absl::StrCat(alter, " SET STATISTICS ", want.value("statistics", -1))});
  }
  return statements;
}

Statements SetComment(const Json& have, const Json& want) {
  if (!Differs(have, want, "comment")) return {};
  return {{absl::StrCat("COMMENT ON ", Reference(have), " IS ",
                        pg::QuoteLiteral(TextOf(want, "comment")))}};
}

Statements SetPrivileges(const Json& have, const Json& want) {
  Statements statements;
  const std::string columns = IsKind(have, {"column"}) ? " (" + QuotedName(have) + ")" : "";
  const auto add = [&](const char* verb, const Json& entry, const char* to, const char* end) {
    const std::string grantee = entry[0];
    statements.push_back({absl::StrFormat(
        "%s %s%s ON %s %s %s%s", verb, entry[1].get<std::string>(), columns, GrantedObject(have),
        to, grantee.empty() ? pg::QuoteIdentifier(TextOf(have, "owner")) : grantee, end)});
  };
  const Json& wanted = Member(want, "acl");
  for (const Json& entry : Member(have, "acl")) {
    const auto is_wanted = [&](bool grantable) {
      return absl::c_linear_search(wanted, Json{entry[0], entry[1], grantable});
    };
    if (is_wanted(true) || is_wanted(entry[2])) continue;
    add(is_wanted(false) ? "REVOKE GRANT OPTION FOR" : "REVOKE", entry, "FROM", " CASCADE");
  }
  for (const Json& entry : wanted) {
    if (absl::c_linear_search(Member(have, "acl"), entry)) continue;
    add("GRANT", entry, "TO", entry[2] == true ? " WITH GRANT OPTION" : "");
  }
  return statements;
}

std::string DropSql(const Json& have, bool only) {
  if (TextOf(have, "type") == "user mapping") return "DROP " + Reference(have);
  if (!IsKind(have, {"column", "constraint"})) return "DROP " + Reference(have) + " CASCADE";
  const char* word = TextOf(have, "relkind") == "c" ? "ATTRIBUTE" : "COLUMN";
  return absl::StrFormat("%s DROP %s %s CASCADE", AlterParentSql(have, only),
                         IsKind(have, {"column"}) ? word : "CONSTRAINT", QuotedName(have));
}

Statements Define(const Json& have, const Json& want) {
  // A partition gets its copy of a trigger from its parent.
  if (IsSet(want, "is_inherited")) return {};
  if (have.is_null()) return CreateStatements(want);
  if (!Differs(have, want, "definition") ||
      !IsKind(want, {"routine", "view", "trigger", "rule", "policy"})) {
    return {};
  }
  Statements statements = CreateStatements(want);
  if (IsPart(want)) statements.insert(statements.begin(), {"DROP " + Reference(have)});
  return statements;
}

Statements SetLabels(const Json& have, const Json& want) {
  const Json& labels = Member(have, "labels");
  const Json& wanted = Member(want, "labels");
  const auto quoted = [](const Json& label) { return pg::QuoteLiteral(label.get<std::string>()); };
  Statements statements;
  // From the last, so that the label after a new one is there already.
  for (size_t i = wanted.size(); i-- > 0;) {
    if (absl::c_linear_search(labels, wanted[i])) continue;
    const std::string change =
        labels.size() == wanted.size()
            ? absl::StrCat(" RENAME VALUE ", quoted(labels[i]), " TO ", quoted(wanted[i]))
            : absl::StrCat(" ADD VALUE ", quoted(wanted[i]),
                           i + 1 < wanted.size() ? " BEFORE " + quoted(wanted[i + 1]) : "");
    statements.push_back({"ALTER " + Reference(have) + change});
  }
  return statements;
}

Statements SetDomain(const Json& have, const Json& want) {
  const std::string alter = "ALTER DOMAIN " + TextOf(have, "identity");
  Statements statements;
  if (Differs(have, want, "default")) {
    statements.push_back(
        {alter + (want.contains("default") ? " SET DEFAULT " + TextOf(want, "default")
                                           : " DROP DEFAULT"),
         kRunsCode});
  }
  if (Differs(have, want, "not_null")) {
    statements.push_back(
        {alter + (IsSet(want, "not_null") ? " SET" : " DROP") + " NOT NULL", kRunsCode});
  }
  return statements;
}

Statements SetSequence(const Json& have, const Json& want) {
  const std::string alter = "ALTER " + Reference(have);
  Statements statements;
  if (SequenceOptions(have) != SequenceOptions(want)) {
    // Its value comes with the cutover, but must lie within the limits until then.
    const bool narrows = Member(want, "minimum") > Member(have, "minimum") ||
                         Member(want, "maximum") < Member(have, "maximum");
    statements.push_back(
        {absl::StrCat(alter, " ", SequenceOptions(want), narrows ? " RESTART" : "")});
  }
  if (Differs(have, want, "owned_by")) {
    statements.push_back({alter + " OWNED BY " + want.value("owned_by", "NONE")});
  }
  if (Differs(have, want, "is_unlogged")) {
    statements.push_back({alter + (IsSet(want, "is_unlogged") ? " SET UNLOGGED" : " SET LOGGED")});
  }
  return statements;
}

Statements SetDefaultPrivileges(const Json& have, const Json& want) {
  Statements statements;
  const auto add = [&](const Json& entry, bool grants) {
    const std::map<std::string, const char*> kinds = {{"r", "TABLES"},    {"S", "SEQUENCES"},
                                                      {"f", "FUNCTIONS"}, {"T", "TYPES"},
                                                      {"n", "SCHEMAS"},   {"L", "LARGE OBJECTS"}};
    const auto text = [&](int field) { return entry[field].get<std::string>(); };
    statements.push_back({absl::StrFormat(
        "ALTER DEFAULT PRIVILEGES FOR ROLE %s%s %s %s ON %s %s %s%s", pg::QuoteIdentifier(text(0)),
        entry[1].is_null() ? "" : " IN SCHEMA " + pg::QuoteIdentifier(text(1)),
        grants ? "GRANT" : "REVOKE", text(4), kinds.at(text(2)), grants ? "TO" : "FROM", text(3),
        grants && entry[5] == true ? " WITH GRANT OPTION" : "")});
  };
  for (const Json& entry : Member(have, "entries")) {
    if (!absl::c_linear_search(Member(want, "entries"), entry)) add(entry, entry[6] == false);
  }
  for (const Json& entry : Member(want, "entries")) {
    if (!absl::c_linear_search(Member(have, "entries"), entry)) add(entry, entry[6] == true);
  }
  return statements;
}

bool FiresOnReplica(const Json& description) {
  const std::string enabled = TextOf(description, "enabled");
  return enabled == "A" || enabled == "R";
}

Statements SetEnabled(const Json& have, const Json& want) {
  if (!Differs(have, want, "enabled")) return {};
  const std::map<std::string, const char*> words = {
      {"O", "ENABLE"}, {"D", "DISABLE"}, {"A", "ENABLE ALWAYS"}, {"R", "ENABLE REPLICA"}};
  return {
      {absl::StrFormat("%s %s %s %s", AlterParentSql(have, true), words.at(TextOf(want, "enabled")),
                       IsKind(have, {"rule"}) ? "RULE" : "TRIGGER", QuotedName(have))}};
}

std::string KeepArrayCasts(const std::string& sql) {
  constexpr absl::string_view kElementEnd = "varying]";
  const std::vector<pg::Token> tokens = pg::Tokenize(sql);
  std::string kept = sql;
  for (const pg::Token& token : tokens) {
    const size_t offset = token.text.data() - sql.data();
    if (token.Is("varying") &&
        absl::StartsWith(absl::string_view(sql).substr(offset), "varying])::text[]")) {
      kept.insert(kept.size() - (sql.size() - offset) + kElementEnd.size(),
                  "::character varying[]");
    }
  }
  return kept;
}

}  // namespace pgbarge::ddl
