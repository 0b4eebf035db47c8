#include "lib/apply/sql/dml.h"

#include <map>

#include "absl/strings/str_format.h"
#include "lib/apply/sql/deferrable.h"
#include "lib/apply/sql/find_conflict.h"
#include "lib/apply/sql/find_row.h"
#include "lib/apply/sql/fragments.h"
#include "lib/state/conflicts.h"
#include "lib/state/fail.h"

namespace pgbarge::apply {
namespace {

using Kind = Step::Kind;

constexpr const char* kIsMissing = "v.tid IS NULL";
constexpr const char* kIsPresent = "v.tid IS NOT NULL";

std::string Exists(const std::string& query) { return "EXISTS (" + query + ")"; }

// The columns that at least one of the rows gives a value.
std::vector<ColumnPlan> SentColumns(const Shape& shape) {
  std::vector<ColumnPlan> sent;
  for (size_t i = 0; i < shape.columns.size(); ++i) {
    if (shape.columns[i] != Shape::Column::kUnchanged) sent.push_back(shape.plan->columns[i]);
  }
  return sent;
}

// Whether `v` has a value for every column.
std::string IsComplete(const Shape& shape) {
  std::string sql = "true";
  for (size_t i = 0; i < shape.columns.size(); ++i) {
    if (shape.columns[i] == Shape::Column::kUnchanged) return "false";
    if (shape.columns[i] == Shape::Column::kEither) {
      sql += " AND NOT " + RowParameters::IsUnchanged(shape.plan->columns[i]);
    }
  }
  return sql;
}

bool UpdateCanConflict(const Shape& shape) {
  return shape.plan->has_other_constraints() || (shape.changes_key() && shape.plan->key_is_unique);
}

// One statement that changes the table. It is a plain INSERT or UPDATE where it can be, as a rule
// on the table may rule out WITH.
class Write {
 public:
  // `source` is the subquery for `rows`: their Sql(), or their WithCtidSql().
  Write(const RowParameters& rows, std::string source)
      : shape_(rows.shape()), plan_(*shape_.plan), source_(std::move(source)) {}

  Write& Insert(const std::string& where, bool counts_changes = true) {
    const std::string columns = plan_.columns.empty() ? "" : "(" + ColumnList(plan_.columns) + ")";
    parts_.push_back(
        {.head = absl::StrFormat("INSERT INTO %s AS t %s OVERRIDING SYSTEM VALUE SELECT %s FROM ",
                                 plan_.target.name.Quoted(), columns,
                                 Join(plan_.columns, RowParameters::NewValue)),
         .tail = " v WHERE " + where,
         .counts_changes = counts_changes,
         .inserts = true});
    return *this;
  }

  Write& Delete() {
    parts_.push_back({.head = absl::StrFormat("DELETE FROM %s t USING ", plan_.target.OnlySql()),
                      .tail = " v WHERE " + Match()});
    return *this;
  }

  Write& Update(const std::string& where) {
    std::map<std::string, std::string> values;
    std::vector<std::string> assignments;
    std::vector<std::string> same_identity;
    for (size_t i = 0; i < shape_.columns.size(); ++i) {
      const ColumnPlan& column = plan_.columns[i];
      if (column.is_constant()) continue;
      const bool is_same_key =
          plan_.is_key[column.position] && !plan_.matches_whole_rows && !shape_.changes_key();
      if (shape_.columns[i] == Shape::Column::kUnchanged ||
          (column.target.identity_always && is_same_key)) {
        continue;
      }
      const std::string& value = values[column.target.name] =
          shape_.columns[i] == Shape::Column::kSent
              ? RowParameters::NewValue(column)
              : absl::StrFormat("CASE WHEN %s THEN t.%s ELSE %s END",
                                RowParameters::IsUnchanged(column), Name(column),
                                RowParameters::NewValue(column));
      column.target.identity_always ? same_identity.push_back(Equals("t." + Name(column), value))
                                    : assignments.push_back(Name(column) + " = " + value);
    }
    const std::string table = plan_.target.OnlySql();
    const std::string match = absl::StrCat(" v WHERE ", Match(), " AND ", where);
    if (shape_.rekey == Step::Rekey::kByMove) {
      Move(match, values);
      // This has all rows deleted before the first is inserted.
      parts_.back().tail = absl::StrFormat(
          " WHERE (SELECT pg_catalog.count(*) FROM %s) IS NOT NULL", parts_.back().reads);
      return *this;
    }
    // With nothing to assign, it only remains to find out whether the row is there.
    parts_.push_back({.head = assignments.empty()
                                  ? absl::StrFormat("SELECT t.tableoid, t.ctid FROM %s t, ", table)
                                  : absl::StrFormat("UPDATE %s t SET %s FROM ", table,
                                                    absl::StrJoin(assignments, ", ")),
                      .tail = match});
    if (assignments.empty()) parts_.back().returning = "";
    if (same_identity.empty()) return *this;

    const std::string same = absl::StrJoin(same_identity, " AND ");
    parts_.back().tail += " AND " + same;
    Move(absl::StrCat(match, " AND (", same, ") IS NOT TRUE"), values);
    return *this;
  }

  Statement Finish() const {
    const bool tracks = plan_.tracks_rows() && shape_.kind != Kind::kDelete;
    if (parts_.size() == 1 && !tracks) {
      return {.sql = parts_[0].head + source_ + parts_[0].tail,
              .is_query = parts_[0].returning.empty(),
              .result = {.counts_changes = true}};
    }
    std::string sql = "WITH changes AS MATERIALIZED " + source_;
    std::vector<std::string> counted;
    for (size_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      const std::string name = absl::StrCat("part", i);
      absl::StrAppend(&sql, ", ", name, " AS (", part.head, part.reads, part.tail, part.returning,
                      ")");
      if (part.counts_changes) counted.push_back("SELECT FROM " + name);
      if (tracks && part.returning == kReturnCtid) {
        absl::StrAppend(&sql, ", tracked", i, " AS (",
                        TrackSql(plan_, name, "changes", part.inserts), ")");
      }
    }
    return {.with = sql + " ",
            .sql = absl::StrJoin(counted, " UNION ALL "),
            .result = {.counts_changes = true}};
  }

 private:
  static constexpr const char* kReturnCtid = " RETURNING t.tableoid, t.ctid";

  struct Part {
    std::string head;
    std::string reads = "changes";
    std::string tail;
    std::string returning = kReturnCtid;
    bool counts_changes = true;
    bool inserts = false;
  };

  // By key where there is one, which also finds a row that another session has just updated.
  std::string Match() const { return plan_.key_is_unique ? HasOldKeySql(plan_) : IsAt("v"); }

  // UPDATE may not assign a GENERATED ALWAYS identity column, so such a row is deleted, and
  // inserted again with `values` in place of its own.
  void Move(std::string tail, const std::map<std::string, std::string>& values) {
    std::vector<std::string> names;
    std::vector<std::string> sources;
    for (const catalog::Column& column : plan_.target.columns) {
      if (column.generated) continue;
      names.push_back(pg::QuoteIdentifier(column.name));
      sources.push_back(
          absl::StrCat(values.contains(column.name) ? values.at(column.name) : "t." + names.back(),
                       " AS ", names.back()));
    }
    const std::string deleted = absl::StrCat("part", parts_.size());
    parts_.push_back({.head = absl::StrFormat("DELETE FROM %s t USING ", plan_.target.OnlySql()),
                      .tail = std::move(tail),
                      .returning = " RETURNING " + absl::StrJoin(sources, ", "),
                      .counts_changes = false});
    parts_.push_back(
        {.head = absl::StrFormat("INSERT INTO %s AS t (%s) OVERRIDING SYSTEM VALUE SELECT * FROM ",
                                 plan_.target.name.Quoted(), absl::StrJoin(names, ", ")),
         .reads = deleted});
  }

  const Shape& shape_;
  const TablePlan& plan_;
  std::string source_;
  std::vector<Part> parts_;
};

// The statements of a resolving step. Each records conflicts before another one acts on them.
class Resolver {
 public:
  Resolver(const RowParameters& rows, const Policy& policy)
      : rows_(rows), shape_(rows.shape()), plan_(*shape_.plan), policy_(policy) {}

  std::vector<Statement> Insert() const {
    if (policy_.on_conflict == OnConflict::kStop || plan_.constraints.immediate.empty()) {
      return {Write(rows_, rows_.Sql()).Insert("true").Finish()};
    }
    if (policy_.on_conflict == OnConflict::kSkip) {
      const std::string conflicts =
          Exists(ConflictsWithChangeSql(rows_, /*replaces_own_row=*/false));
      return {RecordSourceRow("insert_exists", state::kSkipped, rows_.Sql(), conflicts),
              Write(rows_, rows_.Sql()).Insert("NOT " + conflicts).Finish()};
    }
    if (!plan_.key_is_unique) {
      return {RemoveConflictingRows("insert_exists", /*replaces_own_row=*/false, "true"),
              Write(rows_, rows_.Sql()).Insert("true").Finish()};
    }
    // The row with the same key is updated, so that it keeps the columns that only the target has.
    std::vector<Statement> statements;
    if (plan_.has_other_constraints()) {
      statements.push_back(
          RemoveConflictingRows("insert_exists", /*replaces_own_row=*/true, "true"));
    }
    statements.push_back(Record("insert_exists", state::kOverwritten, KeyJson(),
                                TargetRowJson(plan_),
                                absl::StrFormat("%s v, %s t WHERE %s", rows_.Sql(),
                                                plan_.target.OnlySql(), HasOldKeySql(plan_))));
    statements.push_back(Write(rows_, rows_.Sql()).Update("true").Finish());
    statements.push_back(Write(rows_, WithCtidSql(rows_)).Insert(kIsMissing).Finish());
    return statements;
  }

  std::vector<Statement> Update() const {
    const std::string with_ctid = WithCtidSql(rows_);
    const bool overwrites = policy_.on_conflict == OnConflict::kOverwrite;
    const std::string restores = overwrites ? IsComplete(shape_) : "false";
    std::vector<Statement> statements = {
        RecordSourceRow("update_missing",
                        absl::StrFormat("CASE WHEN %s THEN %s ELSE %s END", restores,
                                        state::kInserted, state::kSkipped),
                        with_ctid, kIsMissing)};
    std::string where = "true";
    if (UpdateCanConflict(shape_) && overwrites) {
      statements.push_back(RemoveConflictingRows("update_exists", /*replaces_own_row=*/true,
                                                 absl::StrCat(kIsPresent, " OR ", restores)));
    } else if (UpdateCanConflict(shape_) && policy_.on_conflict == OnConflict::kSkip) {
      const std::string conflicts =
          Exists(ConflictsWithChangeSql(rows_, /*replaces_own_row=*/true));
      statements.push_back(RecordSourceRow("update_exists", state::kSkipped, with_ctid,
                                           absl::StrCat(kIsPresent, " AND ", conflicts)));
      where = "NOT " + conflicts;
    }
    Write write(rows_, with_ctid);
    write.Update(where);
    if (restores != "false") {
      write.Insert(absl::StrCat(kIsMissing, " AND ", restores), /*counts_changes=*/false);
    }
    statements.push_back(write.Finish());
    return statements;
  }

  std::vector<Statement> Delete() const {
    return {RecordSourceRow("delete_missing", state::kSkipped, WithCtidSql(rows_), kIsMissing),
            Write(rows_, plan_.key_is_unique ? rows_.Sql() : WithCtidSql(rows_)).Delete().Finish()};
  }

 private:
  std::string KeyJson() const { return JsonObject(plan_.key, RowParameters::OldValue); }

  // A column that the change leaves as it was is left out.
  std::string SourceRowJson() const {
    if (shape_.kind == Kind::kDelete) return KeyJson();
    std::string json = JsonObject(SentColumns(shape_), RowParameters::NewValue);
    std::vector<std::string> unchanged;
    for (size_t i = 0; i < shape_.columns.size(); ++i) {
      if (shape_.columns[i] != Shape::Column::kEither) continue;
      const ColumnPlan& column = plan_.columns[i];
      unchanged.push_back(absl::StrFormat("CASE WHEN %s THEN %s END",
                                          RowParameters::IsUnchanged(column),
                                          pg::QuoteLiteral(column.target.name)));
    }
    if (unchanged.empty()) return json;
    return absl::StrFormat(
        "(%s::pg_catalog.jsonb OPERATOR(pg_catalog.-) ARRAY[%s])::pg_catalog.json", json,
        absl::StrJoin(unchanged, ", "));
  }

  static Statement Record(absl::string_view kind, absl::string_view resolution,
                          const std::string& key, const std::string& lost_row,
                          const std::string& from, std::string with = "") {
    return BuildRecord({.kind = pg::QuoteLiteral(kind),
                        .resolution = std::string(resolution),
                        .commit_lsn = "v.commit_lsn",
                        .key = key,
                        .lost_row = lost_row},
                       from + " ORDER BY v.ordinal", std::move(with));
  }

  Statement RecordSourceRow(absl::string_view kind, absl::string_view resolution,
                            const std::string& source, const std::string& where) const {
    Statement statement = Record(kind, resolution, KeyJson(), SourceRowJson(),
                                 absl::StrCat(source, " v WHERE ", where));
    statement.result.counts_changes = true;
    return statement;
  }

  // Deletes and records the target rows that the changes conflict with. A row is attributed to the
  // first change that conflicts with it, and is kept if an earlier change updates it.
  Statement RemoveConflictingRows(absl::string_view kind, bool replaces_own_row,
                                  const std::string& where) const {
    const std::string claims = absl::StrFormat(
        "SELECT DISTINCT ON (claimed_oid, claimed_tid) * FROM %s v, "
        "LATERAL (SELECT oid, tid, true FROM (%s) conflicting WHERE %s %s OFFSET 0) "
        "claim (claimed_oid, claimed_tid, in_the_way) ORDER BY claimed_oid, claimed_tid, v.ordinal",
        replaces_own_row ? WithCtidSql(rows_) : rows_.Sql(),
        ConflictsWithChangeSql(rows_, replaces_own_row), where,
        replaces_own_row ? "UNION ALL SELECT v.oid, v.tid, false" : "");
    // Another source's row is never overwritten, so the change then fails as a conflict.
    const std::string is_own =
        plan_.own_rows.empty() ? "" : " AND (SELECT " + plan_.own_rows + " FROM (SELECT t.*) own)";
    const std::string removal = absl::StrFormat(
        "WITH removed AS (DELETE FROM %s t USING (%s) v WHERE v.in_the_way AND %s AND %s%s "
        "RETURNING v.ordinal, v.commit_lsn, %s AS key, %s AS lost_row) ",
        plan_.target.OnlySql(), claims, Equals("t.ctid", "v.claimed_tid"),
        Equals("t.tableoid", "v.claimed_oid"), is_own, KeyJson(), TargetRowJson(plan_));
    return Record(kind, state::kOverwritten, "v.key", "v.lost_row", "removed v", removal);
  }

  const RowParameters& rows_;
  const Shape& shape_;
  const TablePlan& plan_;
  const Policy& policy_;
};

}  // namespace

std::vector<Statement> BuildWrites(const RowParameters& rows, const Policy& policy) {
  const Shape& shape = rows.shape();
  if (shape.kind == Kind::kCancelledInsert || shape.kind == Kind::kVacatedKey) {
    return BuildProbe(rows);
  }
  if (shape.resolving) {
    const Resolver resolver(rows, policy);
    if (shape.kind == Kind::kInsert) return resolver.Insert();
    return shape.kind == Kind::kUpdate ? resolver.Update() : resolver.Delete();
  }
  if (shape.kind == Kind::kInsert) return {Write(rows, rows.Sql()).Insert("true").Finish()};
  Write write(rows, shape.plan->key_is_unique ? rows.Sql() : WithCtidSql(rows));
  return {(shape.kind == Kind::kUpdate ? write.Update("true") : write.Delete()).Finish()};
}

std::vector<Statement> BuildProbe(const RowParameters& rows) {
  const Shape& shape = rows.shape();
  const bool inserts = shape.kind == Kind::kInsert || shape.kind == Kind::kCancelledInsert;
  if (inserts && shape.plan->constraints.immediate.empty()) return {};
  std::string where = inserts ? "false" : kIsMissing;
  if (shape.kind == Kind::kVacatedKey) where = kIsPresent;
  if (inserts || (shape.kind == Kind::kUpdate && UpdateCanConflict(shape))) {
    where += " OR " + Exists(ConflictsWithChangeSql(rows, /*replaces_own_row=*/!inserts));
  }
  return {{.sql = absl::StrFormat("SELECT v.ordinal FROM %s v WHERE %s",
                                  inserts ? rows.Sql() : WithCtidSql(rows), where),
           .columns = "ordinal pg_catalog.int4",
           .result = {.finds = true}}};
}

std::string FailUnlessCountSql(const Statement& statement, const std::string& count) {
  const std::string check = absl::StrFormat(
      "SELECT %s FROM %s counted HAVING pg_catalog.count(*) OPERATOR(pg_catalog.<>) %s",
      state::FailSql(state::kRowsDiffer, "'a row is missing, or in conflict'"),
      statement.is_query ? "(" + statement.sql + ")" : "", count);
  return statement.is_query
             ? statement.with + check
             : absl::StrCat("WITH counted AS (", statement.sql, " RETURNING 1) ", check);
}

Statement BuildKeyText(const RowParameters& rows) {
  return {
      .sql = absl::StrFormat("SELECT %s FROM %s v",
                             KeyText(rows.shape().plan->key, RowParameters::OldValue), rows.Sql()),
      .columns = "key pg_catalog.text"};
}

Statement BuildRecord(const state::ConflictValues& values, const std::string& from,
                      std::string with) {
  return {.with = std::move(with),
          .sql = state::SelectConflictsSql(values, from),
          .columns = state::kConflictColumns,
          .result = {.records = true}};
}

}  // namespace pgbarge::apply
