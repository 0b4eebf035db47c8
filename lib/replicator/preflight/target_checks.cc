#include "lib/replicator/preflight/target_checks.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/apply/plan/table_plan.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/mapping/target_sql.h"
#include "lib/pg/error.h"
#include "lib/pg/pipeline.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

// Finds what keeps the role from writing the target's tables. $1 has the tables, $2 the leaf tables
// that store their rows, and $3 the privileges that apply needs. A role that can act as the owner
// grants those to itself when a change needs them (run/set_aside.h).
constexpr const char* kBlockersSql = R"(
    WITH tables AS (
        SELECT c.oid, relnamespace, relowner, nspname, format('%s.%s', nspname, relname) AS name
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY ($1))
    SELECT 'missing_privilege', name,
           format('role %I lacks %s on table "%s" on the target', current_user, lacking, name),
           format('Run on the target: GRANT %s ON %s TO %I;', lacking, oid::regclass, current_user)
    FROM tables, LATERAL (
        SELECT string_agg(privilege, ', ') AS lacking FROM unnest($3::text[]) privilege
        WHERE NOT CASE privilege WHEN 'DELETE' THEN has_table_privilege(oid, privilege)
                                 ELSE has_any_column_privilege(oid, privilege) END) needed
    WHERE lacking IS NOT NULL AND NOT pg_has_role(relowner, 'USAGE')
    UNION ALL
    SELECT DISTINCT 'missing_privilege', nspname::text,
           format('role %I may not use schema "%s" on the target', current_user, nspname),
           format('Run on the target: GRANT USAGE ON SCHEMA %I TO %I;', nspname, current_user)
    FROM tables WHERE NOT has_schema_privilege(relnamespace, 'USAGE')
    UNION ALL
    SELECT 'missing_privilege', current_database(),
           format('role %I may not create the temporary table in which deferrable constraints are '
                  'checked', current_user),
           format('Run on the target: GRANT TEMPORARY ON DATABASE %I TO %I;', current_database(),
                  current_user)
    WHERE NOT has_database_privilege(current_database(), 'TEMPORARY') AND EXISTS (
        SELECT FROM pg_index WHERE indrelid = ANY ($2) AND NOT indimmediate)
    UNION ALL
    SELECT 'row_level_security', name,
           format('table "%s" on the target has row-level security, which would hide rows from '
                  'role %I', name, current_user),
           format('Run on the target: ALTER ROLE %I BYPASSRLS; or: ALTER TABLE %s DISABLE ROW '
                  'LEVEL SECURITY;',
                  current_user, oid::regclass)
    FROM tables WHERE row_security_active(oid)
    UNION ALL
    SELECT 'foreign_partition', oid::regclass::text,
           format('partition %s on the target is a foreign table, which does not commit with the '
                  'rest', oid::regclass),
           'Put an ordinary table in its place.'
    FROM pg_class WHERE oid = ANY ($2) AND relkind = 'f')";

// Finds the table owners that the role cannot act as. $1 has the owners as which pgbarge must write
// (catalog/as_owner.h), and $2 a table of each.
constexpr const char* kOwnersSql = R"(
    SELECT 'missing_privilege', name,
           format('writing table "%s" on the target runs code of its owner, which must not have the '
                  'rights of role %I; to run it as role %I, %s', name, current_user, owner, lack),
           'Run on the target: ' || format(fix, owner, current_user, current_database())
    FROM ROWS FROM (unnest($1::name[]), unnest($2::text[])) tables (owner, name), LATERAL (
        SELECT 'that role must be granted', 'GRANT %1$I TO %2$I;' WHERE NOT pg_has_role(owner, 'USAGE')
        UNION ALL
        SELECT 'both roles need TEMPORARY', 'GRANT TEMPORARY ON DATABASE %3$I TO %1$I, %2$I;'
        WHERE NOT (current_setting('is_superuser')::bool
                   OR has_database_privilege(owner, current_database(), 'TEMPORARY'))) needed (lack, fix))";

// Finds the schemas that a table's owner must use and may not. $1 has the tables that are written
// as their owners. $2 is "source" or "target": a table that is yet to be created gets the source's
// grants, so it is checked there.
constexpr const char* kOwnersSchemasSql = R"(
    SELECT DISTINCT 'missing_privilege', nspname::text,
           format('role %s may not use schema "%s", and needs to, as its tables run code of its own '
                  'and so are written as that role', relowner::regrole, nspname),
           format('Run on the %s: GRANT USAGE ON SCHEMA %I TO %s;', $2::text, nspname, relowner::regrole)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
    JOIN pg_namespace n ON n.oid IN (relnamespace, typnamespace)
    WHERE c.oid = ANY ($1) AND NOT has_schema_privilege(relowner, n.oid, 'USAGE'))";

// Finds the tables in $1 that the role may not truncate, and the unlogged leaf tables in $2. $3
// says whether TRUNCATE is published. A missing privilege is only a warning, as many applications
// never run TRUNCATE.
constexpr const char* kWarningsSql = R"(
    SELECT 'missing_privilege', format('%s.%s', nspname, relname),
           format('role %I lacks TRUNCATE on table "%s.%s" on the target, so one on the source '
                  'will stop replication',
                  current_user, nspname, relname),
           format('Run on the target: GRANT TRUNCATE ON %s TO %I;', c.oid::regclass, current_user)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE $3 AND c.oid = ANY ($1) AND NOT has_table_privilege(c.oid, 'TRUNCATE')
      AND NOT pg_has_role(relowner, 'USAGE')
    UNION ALL
    SELECT 'target_not_durable', format('%s.%s', nspname, relname),
           format('table "%s.%s" is unlogged on the target, so a crash there empties it unnoticed',
                  nspname, relname),
           format('Run on the target: ALTER TABLE %s SET LOGGED;', c.oid::regclass)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = ANY ($2) AND relpersistence = 'u')";

// Returns the table as a Relation message would describe it now, except for its key.
cdc::Table AsSent(const catalog::Table& table, const std::set<std::string>& listed,
                  int source_version) {
  cdc::Table sent = {.oid = table.oid, .schema = table.name.schema, .name = table.name.name};
  for (const catalog::Column& column : table.columns) {
    const bool is_sendable = !column.generated || (source_version >= 180000 && !column.is_virtual);
    if (!is_sendable || !(listed.empty() || listed.contains(column.name))) continue;
    sent.columns.push_back(
        {.name = column.name, .type_oid = column.type_oid, .type_modifier = column.type_modifier});
  }
  return sent;
}

class ColumnChecks {
 public:
  ColumnChecks(pg::Connection& target, const mapping::TableMapping& mapping,
               Severity drift_severity, Findings& findings)
      : target_(target), mapping_(mapping), drift_severity_(drift_severity), findings_(findings) {}

  absl::Status Compare(const cdc::Table& sent, const catalog::Table& on_source,
                       const catalog::Table& on_target) {
    const auto shared = Collect(mapping_.SharesOf(on_source.name), &mapping::Share::column);
    for (const catalog::Column& column : on_target.columns) {
      const std::string object = absl::StrCat(on_target.name.Unquoted(), ".", column.name);
      const std::string name =
          absl::StrFormat("column \"%s\" of table %s", column.name, on_target.name.ToString());
      const std::string alter =
          absl::StrFormat("ALTER TABLE %s ALTER COLUMN %s", on_target.name.Quoted(),
                          pg::QuoteIdentifier(column.name));
      if (absl::c_any_of(sent.columns,
                         [&](const cdc::Column& known) { return known.name == column.name; })) {
        catalog::Column from = *on_source.FindColumn(column.name);
        from.type_sql = mapping::TargetSql(mapping_, from.type_sql);
        from.collation = mapping::TargetSql(mapping_, from.collation);
        RETURN_IF_ERROR(CompareTypes(from, column, object, name, alter));
      } else if (column.refuses_null && !column.has_default &&
                 !absl::c_linear_search(shared, column.name)) {
        findings_.Warn(
            "column_not_filled", object,
            name + " is NOT NULL on the target, has no default, and is not sent by the source",
            absl::StrFormat("Give it a default, or run on the target: %s DROP NOT NULL;", alter));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status CompareTypes(const catalog::Column& from, const catalog::Column& to,
                            const std::string& object, const std::string& name,
                            const std::string& alter) {
    const auto fix = [&](absl::string_view cast) {
      return absl::StrFormat(
          "To make them alike, run on the target: %1$s TYPE %2$s%3$s USING %4$s%5$s::%2$s;", alter,
          from.type_sql, from.collation.empty() ? "" : " COLLATE " + from.collation,
          pg::QuoteIdentifier(to.name), cast);
    };
    if (from.type_sql != to.type_sql) {
      ASSIGN_OR_RETURN(const bool casts, CanCast(from.type_sql, to.type_sql));
      findings_.Add(casts ? Severity::kWarning : drift_severity_,
                    casts ? "type_differs" : "type_incompatible", object,
                    Refusal(absl::StrFormat("%s is %s on the source and %s on the target, %s", name,
                                            from.type_sql, to.type_sql,
                                            casts ? "which may round or reject values"
                                                  : "and there is no cast between them"),
                            fix(casts ? "" : "::text")));
    } else if (from.collation != to.collation) {
      findings_.Warn("collation_differs", object, name + " has another collation on the target",
                     fix(""));
    }
    return absl::OkStatus();
  }

  // Whether the target has a cast between the types. Also true if the target cannot tell, as it
  // lacks the source's type.
  absl::StatusOr<bool> CanCast(const std::string& from, const std::string& to) {
    const auto [known, is_new] = casts_.emplace(std::pair(from, to), true);
    if (!is_new) return known->second;
    // The cast is only parsed, as planning or running it would evaluate a domain's constraints.
    pg::Pipeline pipeline(target_);
    RETURN_IF_ERROR(pipeline.Prepare("", absl::StrFormat("SELECT NULL::%s::%s", from, to), {}));
    absl::Status status = pipeline.Finish();
    if (IsInterruption(status)) return status;
    return known->second = pg::SqlState(status) != pg::sqlstate::kCannotCoerce;
  }

  pg::Connection& target_;
  const mapping::TableMapping& mapping_;
  Severity drift_severity_;
  Findings& findings_;
  std::map<std::pair<std::string, std::string>, bool> casts_;
};

absl::Status CheckAccess(pg::Connection& target,
                         const std::map<catalog::TableName, catalog::Table>& tables,
                         const source::Publication& publication, Findings& findings) {
  std::vector<Oid> oids;
  std::vector<Oid> leaves;
  for (const auto& [name, table] : tables) {
    if (table.kind == catalog::Table::Kind::kOther) continue;
    oids.push_back(table.oid);
    absl::c_copy(table.leaves, std::back_inserter(leaves));
  }
  std::vector<std::string> privileges;
  if (publication.updates || publication.deletes) privileges.emplace_back("SELECT");
  if (publication.inserts) privileges.emplace_back("INSERT");
  if (publication.updates) privileges.emplace_back("UPDATE");
  if (publication.deletes) privileges.emplace_back("DELETE");
  RETURN_IF_ERROR(findings.AddRows(
      Severity::kBlocker, target, kBlockersSql,
      {pg::ArrayLiteral(oids), pg::ArrayLiteral(leaves), pg::ArrayLiteral(privileges)}));
  return findings.AddRows(
      Severity::kWarning, target, kWarningsSql,
      {pg::ArrayLiteral(oids), pg::ArrayLiteral(leaves), publication.truncates ? "t" : "f"});
}

// Finds the tables that another replication from the same source already writes, and so would get
// each change twice. With a unique key that ends in a conflict, and without one in doubled rows.
absl::Status CheckNotFedTwice(Servers& servers, const state::Replication& replication,
                              const std::map<catalog::TableName, catalog::Table>& tables,
                              Findings& findings) {
  ASSIGN_OR_RETURN(const auto siblings, state::ListSiblings(*servers.target, replication));
  for (const auto& [slot, publication] : siblings) {
    ASSIGN_OR_RETURN(const pg::Result fed, servers.source->Query(R"(
        SELECT schemaname, tablename, to_jsonb(t) ->> 'rowfilter' IS NOT NULL
        FROM pg_publication_tables t
        WHERE pubname = $1 AND EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $2))",
                                                                 {publication, slot}));
    ASSIGN_OR_RETURN(const auto sibling, state::FindReplication(*servers.target, slot));
    for (const pg::Row row : fed.rows()) {
      const auto table = tables.find(
          sibling.value_or(replication).mapping.TargetTable({row.Text(0), row.Text(1)}));
      if (table == tables.end()) continue;
      const bool doubles =
          !row.Bool(2) && absl::c_none_of(table->second.indexes,
                                          [](const catalog::Index& index) { return index.unique; });
      findings.Add(
          doubles ? Severity::kBlocker : Severity::kWarning, "table_fed_twice",
          table->first.Unquoted(),
          Refusal(absl::StrFormat("slot \"%s\" already replicates table %s to this target", slot,
                                  table->first.ToString()),
                  absl::StrFormat("Resume that one with --slot=%s, drop it, or leave the table "
                                  "out with --exclude-tables.",
                                  slot)));
    }
  }
  return absl::OkStatus();
}

// The tables that run code of their owners, and so are written as those roles.
class OwnerWrites {
 public:
  // `table` is the target's if it `exists` there, and else the source's, from which it is created.
  void Add(const catalog::Table& table, bool exists, bool no_owner) {
    if (exists || !no_owner) tables_[exists ? "target" : "source"].push_back(table.oid);
    if (exists) table_of_owner_.try_emplace(table.owner.role, table.name.Unquoted());
  }

  // Checks that pgbarge may act as each owner, and that the owner may use the table's schemas.
  absl::Status Check(Servers& servers, Severity schema_severity, Findings& findings) const {
    for (const auto& [end, oids] : tables_) {
      RETURN_IF_ERROR(findings.AddRows(schema_severity,
                                       end == "source" ? *servers.source : *servers.target,
                                       kOwnersSchemasSql, {pg::ArrayLiteral(oids), end}));
    }
    if (table_of_owner_.empty()) return absl::OkStatus();
    using Entry = std::pair<const std::string, std::string>;
    return findings.AddRows(Severity::kBlocker, *servers.target, kOwnersSql,
                            {pg::ArrayLiteral(Collect(table_of_owner_, &Entry::first)),
                             pg::ArrayLiteral(Collect(table_of_owner_, &Entry::second))});
  }

 private:
  std::map<std::string, std::vector<Oid>> tables_;  // Keyed by "source" or "target".
  std::map<std::string, std::string> table_of_owner_;
};

}  // namespace

namespace {

const state::TableRecord* FindKnown(const Facts& facts, Oid table) {
  return facts.known.contains(table) ? &facts.known.at(table) : nullptr;
}

}  // namespace

absl::StatusOr<std::optional<std::string>> CheckTargetTables(Servers& servers, const Facts& facts,
                                                             const StartPlan& plan,
                                                             Findings& findings) {
  pg::Connection& source = *servers.source;
  pg::Connection& target = *servers.target;
  const std::vector<catalog::TableName> names = NamesOf(plan.tables);
  catalog::Catalog on_source;
  catalog::Catalog on_target;
  RETURN_IF_ERROR(pg::Overlap(
      servers.Reached(), {[&] { return Store(catalog::ReadCatalog(source, names), on_source); },
                          [&] {
                            return Store(catalog::ReadCatalog(
                                             target, plan.replication.mapping.TargetTables(names)),
                                         on_target);
                          }}));

  // On a resume, the backlog may be older than the difference.
  const Severity drift_severity = facts.is_set_up() ? Severity::kWarning : Severity::kBlocker;
  ColumnChecks column_checks(target, plan.replication.mapping, drift_severity, findings);
  std::optional<std::string> needs_text;
  OwnerWrites owner_writes;
  for (const auto& [name, columns, row_filter, oid, has_column_list] : plan.tables) {
    // It was dropped just now, or will have another column list.
    if (!on_source.tables.contains(name) || plan.requests.contains(oid)) continue;
    const cdc::Table sent = AsSent(on_source.tables.at(name), columns, source.server_version());
    const catalog::TableName target_name = plan.replication.mapping.TargetTable(name);
    const bool exists = on_target.tables.contains(target_name);
    const catalog::Table& model =
        exists ? on_target.tables.at(target_name) : on_source.tables.at(name);
    if (apply::RunsAsOwner(sent, model, plan.replication.mapping))
      owner_writes.Add(model, exists, plan.replication.no_owner);
    if (!exists && AwaitsCopy(facts, plan, oid)) continue;
    absl::Status planned =
        apply::PlanTable(source, sent, on_source, on_target, {target_name, FindKnown(facts, oid)},
                         /*binary=*/true, plan.replication.mapping)
            .status();
    if (IsInterruption(planned)) return planned;
    if (apply::IsNeedsText(planned)) {
      needs_text.emplace(planned.message());
    } else {
      findings.Add(drift_severity, exists ? "table_differs" : "table_missing", name.Unquoted(),
                   planned);
    }
    if (!exists) continue;
    RETURN_IF_ERROR(column_checks.Compare(sent, on_source.tables.at(name), model));
  }
  RETURN_IF_ERROR(owner_writes.Check(servers, drift_severity, findings));
  if (!facts.is_set_up() && servers.identity.ok()) {
    RETURN_IF_ERROR(CheckNotFedTwice(servers, plan.replication, on_target.tables, findings));
  }
  RETURN_IF_ERROR(CheckAccess(target, on_target.tables,
                              plan.request.existing.value_or(source::Publication()), findings));
  return needs_text;
}

}  // namespace pgbarge::replicator
