// Keeps a copy of a database in SQLite, exactly once: the position commits with the rows, so it may
// be killed at any moment. A table is named as in "public.orders". It does not follow DDL.
//
//   bazel run //examples:sqlite_copy -- postgresql://db/shop /tmp/shop.db
#include <sqlite3.h>

#include <iostream>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "lib/cdc/consumer.h"
#include "lib/signals/signals.h"

namespace {

namespace cdc = pgbarge::cdc;
using pgbarge::Lsn;
using Values = std::vector<cdc::Value>;

std::string Quote(const std::string& name) {
  return absl::StrCat("\"", absl::StrReplaceAll(name, {{"\"", "\"\""}}), "\"");
}

std::string Name(const cdc::Table& table) { return Quote(table.schema + "." + table.name); }

// Adds the row's values to `values`, and returns `pattern` for each, with $ as its column.
std::string List(const cdc::Row& row, const char* pattern, const char* separator, Values& values) {
  std::vector<std::string> items;
  for (const cdc::Value value : row) {
    if (value.is_unchanged()) continue;
    items.push_back(absl::StrReplaceAll(pattern, {{"$", Quote(value.column()->name)}}));
    values.push_back(value);
  }
  return absl::StrJoin(items, separator);
}

// What SQLite has no type for stays in PostgreSQL's text form.
int Bind(sqlite3_stmt* statement, int index, const cdc::Value& value) {
  if (value.is_null()) return sqlite3_bind_null(statement, index);
  const cdc::ValueType type =
      value.column()->is_array ? cdc::ValueType::kOther : value.column()->type;
  if (type == cdc::ValueType::kInt)
    return sqlite3_bind_int64(statement, index, value.AsInt().value());
  if (type == cdc::ValueType::kBytes) {
    const std::string bytes = value.AsBytes().value();
    return sqlite3_bind_blob64(statement, index, bytes.data(), bytes.size(), SQLITE_TRANSIENT);
  }
  return sqlite3_bind_text64(statement, index, value.bytes().data(), value.bytes().size(),
                             SQLITE_STATIC, SQLITE_UTF8);
}

class SqliteCopy : public cdc::Sink {
 public:
  explicit SqliteCopy(sqlite3* database) : database_(database) {}

  // 0/0 for a new file.
  absl::StatusOr<Lsn> Open() {
    sqlite3_busy_timeout(database_, 10'000);
    absl::Status status = Run("PRAGMA journal_mode = WAL");
    status.Update(Run("CREATE TABLE IF NOT EXISTS position AS SELECT 0 AS lsn"));
    status.Update(Run("SELECT lsn FROM position"));
    if (!status.ok()) return status;
    return Lsn(result_);
  }

  absl::Status Write(const cdc::Transaction& transaction) override {
    if (absl::Status status = Begin(); !status.ok()) return status;
    return transaction.changes->ForEach(
        [this](const cdc::Change& change) { return Apply(change); });
  }

  // Also while nothing changes: the source discards its WAL up to what this returns.
  absl::StatusOr<Lsn> Flush(Lsn position) override {
    absl::Status status = Begin();
    if (status.ok()) status = Run(absl::StrCat("UPDATE position SET lsn = ", position.value()));
    if (status.ok()) status = Run("COMMIT");
    if (!status.ok()) return status;
    return position;
  }

 private:
  using Statement = std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)>;

  absl::Status Begin() {
    return sqlite3_get_autocommit(database_) != 0 ? Run("BEGIN IMMEDIATE") : absl::OkStatus();
  }

  absl::Status Apply(const cdc::Change& change) {
    absl::Status status;
    for (const cdc::Table* table : change.truncated) {
      status.Update(Create(*table));
      status.Update(Run("DELETE FROM " + Name(*table)));
    }
    if (change.table == nullptr) return status;
    if (status = Create(*change.table); !status.ok()) return status;

    const std::string name = Name(*change.table);
    Values values;
    if (change.kind == cdc::Change::Kind::kInsert) {
      const std::string places = List(change.row(), "?", ", ", values);
      return Run(absl::StrCat("INSERT INTO ", name, " VALUES (", places, ")"), values);
    }
    const std::string assignments = List(change.row(), "$ = ?", ", ", values);
    if (change.kind == cdc::Change::Kind::kUpdate && values.empty()) return absl::OkStatus();
    // A table without a key can hold equal rows, of which the change is about one.
    const std::string condition =
        absl::StrCat(" WHERE _rowid_ = (SELECT _rowid_ FROM ", name, " WHERE ",
                     List(change.key(), "$ IS ?", " AND ", values), ")");
    return Run(change.kind == cdc::Change::Kind::kDelete
                   ? absl::StrCat("DELETE FROM ", name, condition)
                   : absl::StrCat("UPDATE ", name, " SET ", assignments, condition),
               values);
  }

  absl::Status Create(const cdc::Table& table) {
    if (!created_.insert(&table).second) return absl::OkStatus();
    std::vector<std::string> parts;
    std::vector<std::string> key;
    for (const cdc::Column& column : table.columns) {
      parts.push_back(Quote(column.name));
      if (column.is_key) key.push_back(parts.back());
    }
    if (!key.empty() && table.identity != pgbarge::proto::ReplicaIdentity::kFull) {
      parts.push_back(absl::StrCat("UNIQUE (", absl::StrJoin(key, ", "), ")"));
    }
    // SQLite takes names that differ only in case for the same: a second one must fail.
    const std::string name = absl::StrReplaceAll(table.schema + "." + table.name, {{"'", "''"}});
    absl::Status status = Run("SELECT count(*) FROM sqlite_schema WHERE name = '" + name + "'");
    if (!status.ok() || result_ > 0) return status;
    return Run(absl::StrCat("CREATE TABLE ", Name(table), " (", absl::StrJoin(parts, ", "), ")"));
  }

  // Keeps the first value that the statement returns in `result_`.
  absl::Status Run(const std::string& sql, const Values& values = {}) {
    sqlite3_stmt* prepared = nullptr;
    int code = sqlite3_prepare_v2(database_, sql.c_str(), -1, &prepared, nullptr);
    const Statement statement(prepared, &sqlite3_finalize);
    for (int i = 0; code == SQLITE_OK && i < std::ssize(values); ++i)
      code = Bind(prepared, i + 1, values[i]);
    if (code == SQLITE_OK) code = sqlite3_step(prepared);
    if (code == SQLITE_ROW) result_ = sqlite3_column_int64(prepared, 0);
    if (code == SQLITE_ROW || code == SQLITE_DONE) return absl::OkStatus();
    return absl::UnknownError(absl::StrCat("SQLite: ", sqlite3_errmsg(database_), ", in: ", sql));
  }

  sqlite3* database_;
  std::set<const cdc::Table*> created_;
  uint64_t result_ = 0;
};

absl::Status KeepCopy(const char* source, sqlite3* database) {
  SqliteCopy copy(database);
  const absl::StatusOr<Lsn> stored = copy.Open();
  if (!stored.ok()) return stored.status();
  return cdc::Consume({.source = source,
                       .slot = "sqlite_copy",
                       .start = *stored,
                       .snapshot = cdc::Snapshot::kIfNoStart},
                      copy, pgbarge::StopOnSignal());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: sqlite_copy SOURCE FILE\n";
    return 2;
  }
  sqlite3* database = nullptr;
  const absl::Status status =
      sqlite3_open(argv[2], &database) == SQLITE_OK
          ? KeepCopy(argv[1], database)
          : absl::UnknownError(absl::StrCat(argv[2], ": ", sqlite3_errmsg(database)));
  sqlite3_close(database);  // Rolls back what was not flushed.
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
