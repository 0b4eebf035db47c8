#include "lib/ddl/table_statements.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/ddl/merge.h"
#include "lib/pg/quote.h"

namespace pgbarge::ddl {
namespace {

Statement AsOwner(std::string sql) { return {std::move(sql), Statement::Kind::kRunsCode}; }

std::string ColumnDefinition(const Json& column) {
  std::string sql = QuotedName(column) + " " + TypeWithCollation(column);
  if (!column.contains("generated")) return sql;
  return absl::StrFormat("%s GENERATED ALWAYS AS (%s) %s", sql, TextOf(column, "default"),
                         TextOf(column, "generated") == "s" ? "STORED" : "VIRTUAL");
}

std::string NotNullConstraint(const Json& column) {
  return absl::StrCat("CONSTRAINT ", pg::QuoteIdentifier(TextOf(column, "not_null_name")),
                      " NOT NULL ", QuotedName(column),
                      IsSet(column, "not_null_no_inherit") ? " NO INHERIT" : "");
}

void SetNotNull(const Json& have, const Json& want, Statements& statements) {
  const std::string table = AlterParentSql(have);
  const auto name = [](const Json& column) {
    return pg::QuoteIdentifier(TextOf(column, "not_null_name"));
  };
  const bool is_named = want.contains("not_null_name");
  if (Differs(have, want, "not_null")) {
    const bool sets = IsSet(want, "not_null");
    statements.push_back({sets && is_named
                              ? absl::StrCat(table, " ADD ", NotNullConstraint(want),
                                             IsSet(want, "not_null_is_valid") ? "" : " NOT VALID")
                              : absl::StrCat(table, " ALTER ", QuotedName(have),
                                             sets ? " SET" : " DROP", " NOT NULL"),
                          Statement::Kind::kRunsCode});
    return;
  }
  if (!is_named || !have.contains("not_null_name")) return;
  // An inherited one can be renamed only with its parent's.
  if (Differs(have, want, "not_null_name") && OidOf(have, "depth") == 0) {
    statements.push_back(
        AsOwner(absl::StrCat(table, " RENAME CONSTRAINT ", name(have), " TO ", name(want))));
  } else if (IsSet(want, "not_null_is_valid") && !IsSet(have, "not_null_is_valid")) {
    statements.push_back(
        {table + " VALIDATE CONSTRAINT " + name(have), Statement::Kind::kRunsCode});
  } else if (Differs(have, want, "not_null_no_inherit")) {
    statements.push_back(
        AsOwner(absl::StrCat(table, " ALTER CONSTRAINT ", name(have),
                             IsSet(want, "not_null_no_inherit") ? " NO" : "", " INHERIT")));
  }
}

std::string Deferrability(const Json& constraint) {
  return absl::StrCat(IsSet(constraint, "is_deferrable") ? "" : "NOT ", "DEFERRABLE INITIALLY ",
                      IsSet(constraint, "is_deferred") ? "DEFERRED" : "IMMEDIATE");
}

}  // namespace

Statements CreateTable(const Json& want, const std::vector<const Json*>& columns) {
  const bool is_partition = want.contains("bound");
  std::vector<std::string> elements;
  for (const Json* column : columns) {
    if (is_partition || IsSet(*column, "is_local")) elements.push_back(ColumnDefinition(*column));
    if (column->contains("not_null_name") && IsSet(*column, "not_null_is_valid") &&
        (is_partition || IsSet(*column, "not_null_is_local"))) {
      elements.push_back(NotNullConstraint(*column));
    }
  }
  std::string sql =
      absl::StrFormat("CREATE %s%s (%s)", IsSet(want, "is_unlogged") ? "UNLOGGED " : "",
                      Reference(want), absl::StrJoin(elements, ", "));
  if (const std::vector<std::string> parents = Member(want, "parents");
      !is_partition && !parents.empty()) {
    absl::StrAppend(&sql, " INHERITS (", absl::StrJoin(parents, ", "), ")");
  }
  if (want.contains("partition_key")) sql += " PARTITION BY " + TextOf(want, "partition_key");
  if (want.contains("access_method")) {
    sql += " USING " + pg::QuoteIdentifier(TextOf(want, "access_method"));
  }
  return {{sql, Statement::Kind::kCreates}};
}

Statements AddColumn(const Json& want, const Json& value) {
  if (TextOf(want, "relkind") == "c") {
    return {{AlterParentSql(want) + " ADD ATTRIBUTE " + ColumnDefinition(want)}};
  }
  // Without a DEFAULT, a domain's would fill the rows.
  const std::string filling = value.is_null() ? "NULL" : pg::QuoteLiteral(value.get<std::string>());
  return {{absl::StrCat(AlterParentSql(want), " ADD COLUMN ", ColumnDefinition(want),
                        want.contains("generated") ? "" : " DEFAULT " + filling),
           Statement::Kind::kRunsCode}};
}

std::string ColumnTypeClauses(const Json& have, const Json& want, bool has_rows) {
  if (TypeWithCollation(have) == TypeWithCollation(want)) return "";
  const std::string name = QuotedName(have);
  if (TextOf(have, "relkind") == "c") {
    return absl::StrCat("ALTER ATTRIBUTE ", name, " TYPE ", TypeWithCollation(want));
  }
  std::string sql = absl::StrCat("ALTER ", name, " TYPE ", TypeWithCollation(want));
  if (have.contains("generated")) return sql;
  // The old default may not convert. SetColumn() sets the one that is wanted.
  return absl::StrCat(have.contains("default") ? "ALTER " + name + " DROP DEFAULT, " : "", sql,
                      " USING ", name,
                      has_rows ? "::" : "::pg_catalog.text::", TextOf(want, "data_type"));
}

Statements SetColumn(const Json& have, const Json& want) {
  const std::string column = " ALTER " + QuotedName(have);
  const std::string with_children = AlterParentSql(have) + column;
  const std::string alone = AlterParentSql(have, /*only=*/true) + column;
  Statements statements;
  const bool was_generated = have.contains("generated") && !want.contains("generated");
  if (was_generated) statements.push_back(AsOwner(with_children + " DROP EXPRESSION"));
  if (have.contains("identity_kind") && !want.contains("identity_kind")) {
    statements.push_back(AsOwner(with_children + " DROP IDENTITY"));
  }
  const std::string expression = TextOf(want, "default");
  if (want.contains("generated")) {
    if (!AreAlike(Member(have, "default"), Member(want, "default"))) {
      statements.push_back({absl::StrCat(with_children, " SET EXPRESSION AS (", expression, ")"),
                            Statement::Kind::kRunsCode});
    }
  } else if (was_generated || Differs(have, want, "default")) {
    statements.push_back(
        {alone + (expression.empty() ? " DROP DEFAULT" : " SET DEFAULT " + expression),
         Statement::Kind::kRunsCode});
  }
  SetNotNull(have, want, statements);
  if (Differs(have, want, "storage")) {
    const std::map<std::string, const char*> words = {
        {"p", "PLAIN"}, {"e", "EXTERNAL"}, {"x", "EXTENDED"}, {"m", "MAIN"}};
    statements.push_back({absl::StrCat(
        alone, " SET STORAGE ", words.at(want.value("storage", TextOf(have, "type_storage"))))});
  }
  if (Differs(have, want, "compression")) {
    const std::map<std::string, const char*> words = {{"", "default"}, {"p", "pglz"}, {"l", "lz4"}};
    statements.push_back(
        {absl::StrCat(alone, " SET COMPRESSION ", words.at(TextOf(want, "compression")))});
  }
  return statements;
}

Statements SetIdentity(const Json& have, const Json& want, const Json& sequence) {
  if (!want.contains("identity_kind") || !Differs(have, want, "identity_kind")) return {};
  const std::string alter = AlterParentSql(have) + " ALTER " + QuotedName(have);
  const char* kind = TextOf(want, "identity_kind") == "a" ? "ALWAYS" : "BY DEFAULT";
  if (have.contains("identity_kind"))
    return {AsOwner(absl::StrCat(alter, " SET GENERATED ", kind))};
  if (sequence.is_null()) return {};
  return {{absl::StrFormat("%s ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)", alter, kind,
                           TextOf(sequence, "identity"), SequenceLimits(sequence)),
           Statement::Kind::kCreates}};
}

Statements AddConstraint(const Json& want, bool has_index) {
  const std::string type = TextOf(want, "constraint_type");
  const bool has_own_index = type == "p" || type == "u" || type == "x";
  // Each partition's index is in the record, and is attached later.
  const std::string add =
      absl::StrCat(AlterParentSql(want, has_own_index), " ADD CONSTRAINT ", QuotedName(want), " ");
  if (has_index) {
    return {AsOwner(absl::StrCat(add, type == "p" ? "PRIMARY KEY" : "UNIQUE", " USING INDEX ",
                                 QuotedName(want), " ", Deferrability(want)))};
  }
  const std::string sql = add + TextOf(want, "definition");
  if (has_own_index) return {{sql, Statement::Kind::kCreates}};
  const bool is_unchecked = !IsSet(want, "is_valid") && IsSet(want, "is_enforced");
  // A foreign key is validated later, when the owner's code has no borrowed REFERENCES. Before
  // PostgreSQL 18, that of a partitioned table cannot be added in two steps.
  if (type == "f" && !IsSet(want, "is_partitioned") && IsSet(want, "is_enforced")) {
    return {AsOwner(sql + " NOT VALID")};
  }
  return {{sql + (is_unchecked ? " NOT VALID" : ""), Statement::Kind::kRunsCode}};
}

Statements SetConstraint(const Json& have, const Json& want) {
  const auto alter = [&](absl::string_view verb, absl::string_view rest) {
    return Statement{absl::StrCat(AlterParentSql(have), verb, QuotedName(have), " ", rest),
                     Statement::Kind::kRunsCode};
  };
  Statements statements;
  if (Deferrability(have) != Deferrability(want)) {
    statements.push_back(alter(" ALTER CONSTRAINT ", Deferrability(want)));
  }
  if (Differs(have, want, "is_enforced")) {
    statements.push_back(
        alter(" ALTER CONSTRAINT ", IsSet(want, "is_enforced") ? "ENFORCED" : "NOT ENFORCED"));
  }
  if (IsSet(want, "is_valid") && !IsSet(have, "is_valid")) {
    statements.push_back(alter(" VALIDATE CONSTRAINT ", ""));
  }
  return statements;
}

Statements Detach(const Json& have, const Json& want) {
  Statements statements;
  for (const std::string parent : Member(have, "parents")) {
    if (absl::c_linear_search(Member(want, "parents"), parent)) continue;
    statements.push_back(
        {have.contains("bound")
             ? absl::StrCat("ALTER TABLE ", parent, " DETACH PARTITION ", TextOf(have, "identity"))
             : absl::StrCat("ALTER ", Reference(have), " NO INHERIT ", parent),
         Statement::Kind::kRunsCode, have.contains("bound") ? parent : ""});
  }
  return statements;
}

Statements Attach(const Json& have, const Json& want) {
  Statements statements;
  const std::string identity = TextOf(have, "identity");
  for (const std::string parent : Member(want, "parents")) {
    if (absl::c_linear_search(Member(have, "parents"), parent)) continue;
    if (IsKind(have, {"index"})) {
      statements.push_back({absl::StrCat("ALTER INDEX ", parent, " ATTACH PARTITION ", identity),
                            Statement::Kind::kRunsCode, parent});
      continue;
    }
    statements.push_back({want.contains("bound")
                              ? absl::StrCat("ALTER TABLE ", parent, " ATTACH PARTITION ", identity,
                                             " ", TextOf(want, "bound"))
                              : absl::StrCat("ALTER TABLE ", identity, " INHERIT ", parent),
                          Statement::Kind::kRunsCode, parent});
  }
  return statements;
}

Statements SetRelation(const Json& have, const Json& want) {
  Statements statements;
  const auto set = [&](const char* property, const std::string& head, absl::string_view if_set,
                       absl::string_view if_not) {
    if (!Differs(have, want, property)) return;
    const Json& value = Member(want, property);
    const absl::string_view clause = value.is_null() || value == false ? if_not : if_set;
    if (clause.empty()) return;
    // The owner need not have CREATE on the tablespace.
    statements.push_back(
        {absl::StrCat(head, " ", clause), absl::string_view(property) == "tablespace"
                                              ? Statement::Kind::kPlain
                                              : Statement::Kind::kRunsCode});
  };
  const std::string alter = "ALTER " + Reference(have);
  const auto quoted = [&](const char* name) { return pg::QuoteIdentifier(TextOf(want, name)); };
  set("is_unlogged", alter, "SET UNLOGGED", "SET LOGGED");
  set("access_method", alter, "SET ACCESS METHOD " + quoted("access_method"), "");
  set("tablespace", alter, "SET TABLESPACE " + quoted("tablespace"), "");
  set("row_security", alter, "ENABLE ROW LEVEL SECURITY", "DISABLE ROW LEVEL SECURITY");
  set("forces_row_security", alter, "FORCE ROW LEVEL SECURITY", "NO FORCE ROW LEVEL SECURITY");
  const std::map<std::string, const char*> identities = {{"d", "REPLICA IDENTITY DEFAULT"},
                                                         {"f", "REPLICA IDENTITY FULL"},
                                                         {"n", "REPLICA IDENTITY NOTHING"}};
  if (const auto found = identities.find(TextOf(want, "replica_identity"));
      found != identities.end()) {
    set("replica_identity", alter, found->second, "");
  }
  const std::string table = "ALTER TABLE " + TextOf(have, "parent");
  set("is_replica_identity", table, "REPLICA IDENTITY USING INDEX " + QuotedName(have), "");
  set("is_clustered", table, "CLUSTER ON " + QuotedName(have), "SET WITHOUT CLUSTER");
  return statements;
}

}  // namespace pgbarge::ddl
