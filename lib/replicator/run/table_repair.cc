#include "lib/replicator/run/table_repair.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/pg/origin.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/mapping_checks.h"
#include "lib/state/conflicts.h"
#include "lib/state/tables.h"
#include "lib/tablesync/copy_plan.h"
#include "lib/tablesync/load.h"
#include "lib/tablesync/replace.h"
#include "lib/verify/readers.h"

namespace pgbarge::replicator {
namespace {

constexpr int64_t kRowsPerStatement = 10'000;

// The rows wait on the target, as there may be any number.
constexpr const char* kListPlacesSql = R"(
    CREATE TABLE pg_temp.pgbarge_places (
        number pg_catalog.int8 PRIMARY KEY, is_on_target pg_catalog.bool, key pg_catalog.int8, oid pg_catalog.oid,
        tid pg_catalog.tid, is_changed pg_catalog.bool DEFAULT false) ON COMMIT DROP;
    COPY pg_temp.pgbarge_places (number, is_on_target, key, oid, tid) FROM STDIN)";

// Pairs one row of each side for each key that both have.
constexpr const char* kPairSql = R"(
    UPDATE pg_temp.pgbarge_places SET is_changed = true WHERE number IN (
        SELECT unnest(ARRAY[min(number) FILTER (WHERE is_on_target), min(number) FILTER (WHERE NOT is_on_target)])
        FROM pg_temp.pgbarge_places GROUP BY key HAVING bool_or(is_on_target) AND NOT bool_and(is_on_target)))";

constexpr const char* kIsListedSql = R"(
    p.is_on_target AND t.ctid OPERATOR(pg_catalog.=) p.tid AND t.tableoid OPERATOR(pg_catalog.=) p.oid)";

// An expression for some columns of `t` as a JSON object. It calls only their types' output
// functions.
std::string ColumnsJsonSql(const std::vector<std::string>& columns) {
  return absl::StrCat("pg_catalog.json_object(ARRAY[",
                      absl::StrJoin(Collect(columns,
                                            [](const std::string& name) {
                                              return absl::StrFormat(
                                                  "%1$s, CASE pg_catalog.num_nulls(t.%2$s) WHEN 0 "
                                                  "THEN pg_catalog.concat(t.%2$s) END",
                                                  pg::QuoteLiteral(name),
                                                  pg::QuoteIdentifier(name));
                                            }),
                                    ", "),
                      "]::pg_catalog.text[])");
}

// A row that has changed is deleted and inserted again, so that no two rows clash in a unique index
// meanwhile.
class TableRepair : public verify::Repair {
 public:
  TableRepair(RepairSettings settings, pg::Connection source, pg::Connection target,
              tablesync::CopyPlan plan, std::vector<std::string> key)
      : settings_(std::move(settings)),
        source_(std::move(source)),
        target_(std::move(target)),
        plan_(std::move(plan)),
        key_(std::move(key)) {}

  absl::Status Add(const verify::RowPlace& row) override {
    on_target_ += static_cast<uint64_t>(row.is_on_target);
    return target_.PutCopyData(absl::StrFormat("%d\t%d\t%d\t%d\t%s\n", count_++, row.is_on_target,
                                               row.key_hash, row.table, row.ctid));
  }

  absl::Status Finish() override { return Annotate(Write(), "could not repair it"); }

 private:
  absl::Status Write() {
    RETURN_IF_ERROR(target_.EndCopy().status());
    RETURN_IF_ERROR(target_.QueryAll({{kPairSql}, {"ANALYZE pg_temp.pgbarge_places"}}).status());
    RETURN_IF_ERROR(KeepApplyOut());
    ASSIGN_OR_RETURN(const auto unchecked,
                     tablesync::FindUncheckedConstraints(target_, plan_.target));
    RETURN_IF_ERROR(target_.Run(unchecked.drop_sql));
    RETURN_IF_ERROR(RemoveTargetRows());
    for (int64_t first = 0; first < count_; first += kRowsPerStatement) {
      for (const bool is_changed : {true, false}) {
        RETURN_IF_ERROR(InsertSourceRows(first, is_changed));
      }
    }
    const state::CopySql record(settings_.context.slot, plan_.source.oid);
    return target_.Run(
        absl::StrCat(unchecked.restore_sql,
                     settings_.last_conflict ? "" : record.Finish(settings_.position), "COMMIT"));
  }

  absl::Status KeepApplyOut() {
    RETURN_IF_ERROR(target_.Run("LOCK " + plan_.target.OnlySql() + " IN SHARE ROW EXCLUSIVE MODE"));
    const absl::Status begun =
        source::BeginReading(source_, settings_.source.id, plan_.source, source::Access::kQuery);
    RETURN_IF_ERROR(absl::IsAborted(begun) ? verify::TableChanged() : begun);
    if (!settings_.last_conflict) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        const pg::Result news,
        target_.Query(R"(
        SELECT FROM pgbarge.conflicts WHERE id > $2 AND (slot, table_schema, table_name) = ($1, $3, $4)
        UNION ALL SELECT FROM pgbarge.tables WHERE (slot, table_oid) = ($1, $5) AND (pending OR snapshot_lsn > $6) LIMIT 1)",
                      {settings_.context.slot, absl::StrCat(*settings_.last_conflict),
                       plan_.target.name.schema, plan_.target.name.name,
                       absl::StrCat(plan_.source.oid), settings_.position.ToString()}));
    return news.empty() ? absl::OkStatus() : verify::TableChanged();
  }

  std::string RecordSql(const std::string& kind, const std::string& resolution,
                        const std::string& key, const std::string& lost_row,
                        const std::string& from) const {
    return state::RecordConflictsSql(
        settings_.context.slot, plan_.target.name,
        state::SelectConflictsSql(
            {kind, resolution, pg::QuoteLiteral(settings_.position.ToString()), key, lost_row},
            from));
  }

  absl::Status RemoveTargetRows() {
    const catalog::Table& table = plan_.target;
    const std::string rows =
        absl::StrCat("pg_temp.pgbarge_places p, ", table.OnlySql(), " t WHERE ", kIsListedSql);
    const auto columns = Collect(table.columns, &catalog::Column::name);
    ASSIGN_OR_RETURN(
        const pg::Result recorded,
        target_.Execute(RecordSql(
            "CASE WHEN p.is_changed THEN 'repair_changed' ELSE 'repair_extra' END",
            "CASE WHEN p.is_changed THEN 'overwritten' ELSE 'deleted' END",
            ColumnsJsonSql(key_.empty() ? columns : key_), ColumnsJsonSql(columns), rows)));
    if (recorded.affected_rows() != on_target_) return verify::TableChanged();
    std::string sql = KeepOwnColumnsSql(rows);
    if (table.owner.has_code) {
      absl::StrAppend(&sql, "GRANT SELECT ON pg_temp.pgbarge_places",
                      kept_.empty() ? "" : ", pg_temp.pgbarge_kept", " TO ",
                      pg::QuoteIdentifier(table.owner.role), ";");
    }
    return target_.Run(
        sql + tablesync::WithTableRights(
                  table, absl::StrCat("DELETE FROM ", table.OnlySql(),
                                      " t USING pg_temp.pgbarge_places p WHERE ", kIsListedSql)));
  }

  // Returns the statement that saves what the changed ones of `rows` have in the columns that only
  // the target has.
  std::string KeepOwnColumnsSql(const std::string& rows) {
    const auto own = tablesync::OwnColumns(plan_.target, plan_.sent_columns,
                                           settings_.context.mapping.SharesOf(plan_.source.name));
    if (own.empty() || key_.empty()) return "";
    kept_ = absl::StrJoin(Collect(own, pg::QuoteIdentifier), ", ");
    return absl::StrFormat(
        "CREATE TABLE pg_temp.pgbarge_kept ON COMMIT DROP AS SELECT %s AS pgbarge_key, t.%s FROM "
        "%s AND p.is_changed;",
        KeyTextSql("t."), absl::StrJoin(Collect(own, pg::QuoteIdentifier), ", t."), rows);
  }

  // Staged values get the types of their columns first.
  std::string KeyTextSql(const std::string& alias) const {
    return absl::StrCat("ROW(",
                        absl::StrJoin(Collect(key_,
                                              [&](const std::string& name) {
                                                return absl::StrCat(
                                                    alias, pg::QuoteIdentifier(name),
                                                    "::", plan_.target.FindColumn(name)->type_sql);
                                              }),
                                      ", "),
                        ")::pg_catalog.text");
  }

  absl::Status InsertSourceRows(int64_t first, bool is_changed) {
    ASSIGN_OR_RETURN(
        const pg::Result places,
        target_.Query(R"(
        SELECT format('ctid = ANY (%1$L::tid[]) AND (tableoid, ctid) IN (SELECT unnest(%2$L::oid[]), unnest(%1$L::tid[]))', array_agg(tid), array_agg(oid))
        FROM pg_temp.pgbarge_places WHERE number BETWEEN $1 AND $2 AND NOT is_on_target AND is_changed = $3 HAVING count(*) > 0)",
                      {absl::StrCat(first), absl::StrCat(first + kRowsPerStatement - 1),
                       is_changed ? "t" : "f"}));
    if (places.empty()) return absl::OkStatus();
    tablesync::CopyPlan plan = plan_;
    plan.row_filter = places.front().Text(0);
    if (is_changed && !kept_.empty()) {
      plan.target_columns += ", " + kept_;
      plan.staged_values += ", " + kept_;
      plan.staged_join =
          "JOIN pg_temp.pgbarge_kept ON pgbarge_key OPERATOR(pg_catalog.=) " + KeyTextSql("");
    }
    tablesync::TableLoader loader(target_, plan);
    RETURN_IF_ERROR(loader.Start(/*freeze=*/false));
    RETURN_IF_ERROR(
        source_.CopyOut(plan.ReadSql(0), [&](absl::string_view row) { return loader.Put(row); }));
    RETURN_IF_ERROR(loader.Finish().status());
    return is_changed ? absl::OkStatus() : RecordMissing(plan.row_filter);
  }

  absl::Status RecordMissing(const std::string& condition) {
    // Without a key, the values could be too many and too large to hold.
    ASSIGN_OR_RETURN(
        const pg::Result keys,
        source_.Execute(absl::StrFormat("SELECT array_agg(%s) FROM %s t WHERE %s",
                                        ColumnsJsonSql(key_), plan_.source.OnlySql(), condition)));
    return target_
        .Query(RecordSql("'repair_missing'", state::kInserted, "key", "'{}'",
                         "unnest($1::json[]) key"),
               {keys.front().Text(0)})
        .status();
  }

  RepairSettings settings_;
  pg::Connection source_;
  pg::Connection target_;
  tablesync::CopyPlan plan_;
  std::vector<std::string> key_;
  std::string kept_;  // The quoted list of the columns in table pgbarge_kept, if there is one.
  int64_t count_ = 0;
  uint64_t on_target_ = 0;
};

absl::Status NotRepaired(absl::string_view reason, absl::string_view hint) {
  return Refusal(absl::StrCat("it differs, and is not repaired, as ", reason), hint);
}

}  // namespace

absl::StatusOr<std::unique_ptr<verify::Repair>> StartRepair(const RepairSettings& settings,
                                                            const source::PublishedTable& table,
                                                            const std::vector<std::string>& key) {
  const tablesync::CopyContext& context = settings.context;
  ASSIGN_OR_RETURN(pg::Connection source, pg::Connection::Open(settings.source.connect));
  ASSIGN_OR_RETURN(pg::Connection target, context.ConnectToTarget(context.target.stop));
  ASSIGN_OR_RETURN(const state::Tables known, state::ListTables(target, context.slot));
  if (!known.contains(table.oid))
    return NotRepaired("it is not replicated", "pgbarge status says why.");
  ASSIGN_OR_RETURN(const catalog::Catalog on_source, catalog::ReadCatalog(source, {table.name}));
  ASSIGN_OR_RETURN(const catalog::Catalog on_target,
                   catalog::ReadCatalog(target, {context.mapping.TargetTable(table.name)}));
  if (on_source.Find(table.name) == nullptr || on_source.Find(table.name)->oid != table.oid)
    return verify::TableChanged();
  ASSIGN_OR_RETURN(tablesync::CopyPlan plan,
                   tablesync::PlanColumns(table, on_source, on_target, context.mapping));
  RETURN_IF_ERROR(CheckRowsAreInShare(source, context.mapping, table, plan.source));
  plan.needs_query = true;
  plan.binary = false;
  if (plan.source.owner.has_code_in_planning || plan.target.owner.has_code_in_planning) {
    return NotRepaired("only its owner may query it", "Run pgbarge recopy on it.");
  }
  ASSIGN_OR_RETURN(const std::string other,
                   state::FindOtherFeeder(target, context.slot, {plan.target.oid}));
  if (!other.empty() && plan.own_rows.empty()) {
    return NotRepaired(absl::StrFormat("slot \"%s\" replicates into it too", other),
                       "Say which rows are this source's, with --shared-by and --reselect.");
  }
  RETURN_IF_ERROR(pg::UseOrigin(target));
  // The lock keeps each ctid meaning what it does in the snapshot.
  RETURN_IF_ERROR(
      target.Run(absl::StrCat("RESET synchronous_commit; BEGIN; LOCK ", plan.target.OnlySql(),
                              " IN ACCESS SHARE MODE;", kListPlacesSql)));
  return std::make_unique<TableRepair>(settings, std::move(source), std::move(target),
                                       std::move(plan), key);
}

}  // namespace pgbarge::replicator
