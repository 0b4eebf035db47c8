#include "lib/tablesync/load.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"

namespace pgbarge::tablesync {
namespace {

constexpr size_t kMaxMessage = 256 * kKiB;
// Within the default of temp_buffers.
constexpr uint64_t kMaxStagedBytes = 4 * kMiB;

constexpr const char* kCopyStagedSql = "COPY pg_temp.pgbarge_staged FROM STDIN";

std::string InParentheses(const std::string& list) { return list.empty() ? "" : "(" + list + ")"; }

absl::Status ExplainAsOwner(const absl::Status& status, const catalog::Table& table) {
  return pg::SqlState(status) == pg::sqlstate::kInsufficientPrivilege
             ? WithHint(status, catalog::ActAsOwnerHint(table.owner.role))
             : status;
}

}  // namespace

absl::Status TableLoader::Start(bool freeze) {
  const catalog::Table& table = plan_.target;
  if (plan_.is_staged()) {
    return target_.Run(absl::StrFormat(
        "CREATE TABLE pg_temp.pgbarge_staged (%s) ON COMMIT DROP;"
        "GRANT SELECT ON pg_temp.pgbarge_staged TO %s; %s",
        plan_.staged_columns,
        plan_.runs_as_owner ? pg::QuoteIdentifier(table.owner.role) : "CURRENT_USER",
        kCopyStagedSql));
  }
  return target_.Run(absl::StrFormat("%sCOPY %s %s FROM STDIN (FORMAT %s%s)",
                                     freeze ? "TRUNCATE " + table.OnlySql() + ";" : "",
                                     table.name.Quoted(), InParentheses(plan_.target_columns),
                                     plan_.binary ? "binary" : "text", freeze ? ", FREEZE" : ""));
}

absl::Status TableLoader::Put(absl::string_view rows) {
  for (size_t offset = 0; offset < rows.size(); offset += kMaxMessage) {
    RETURN_IF_ERROR(target_.PutCopyData(rows.substr(offset, kMaxMessage)));
  }
  staged_bytes_ += rows.size();
  if (!plan_.is_staged() || staged_bytes_ < kMaxStagedBytes) return absl::OkStatus();
  staged_bytes_ = 0;
  return EndCopy(absl::StrCat("TRUNCATE pg_temp.pgbarge_staged;", kCopyStagedSql));
}

absl::StatusOr<uint64_t> TableLoader::Finish() {
  RETURN_IF_ERROR(EndCopy("DROP TABLE pg_temp.pgbarge_staged"));
  return rows_;
}

absl::Status TableLoader::EndCopy(const std::string& next_sql) {
  ASSIGN_OR_RETURN(const pg::Result copied, target_.EndCopy());
  rows_ += copied.affected_rows();
  if (!plan_.is_staged()) return absl::OkStatus();
  const std::string insert = absl::StrFormat(
      "INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM pg_temp.pgbarge_staged %s",
      plan_.target.name.Quoted(), InParentheses(plan_.target_columns), plan_.staged_values,
      plan_.staged_join);
  return ExplainAsOwner(
      target_.Run((plan_.runs_as_owner ? catalog::AsOwnerSql(plan_.target, insert) : insert + ";") +
                  next_sql),
      plan_.target);
}

absl::StatusOr<bool> HasRows(pg::Connection& target, const catalog::Table& table,
                             const std::string& query) {
  const std::string sql = query + " LIMIT 1";
  if (!table.owner.has_code) {
    ASSIGN_OR_RETURN(const pg::Result rows, target.Execute(sql));
    return !rows.empty();
  }
  catalog::OwnerSwitch owner;
  const std::string enter = absl::StrJoin(owner.Enter(table), ";");
  const absl::StatusOr<pg::Result> rows = target.Execute(absl::StrCat(enter, ";", owner.Call(sql)));
  RETURN_IF_ERROR(ExplainAsOwner(rows.status(), table));
  RETURN_IF_ERROR(target.Run(absl::StrJoin(owner.Leave(), ";")));
  return !rows->empty();
}

absl::StatusOr<bool> HasAnyRow(pg::Connection& target, const catalog::Table& table,
                               const std::string& own_rows) {
  const std::string query = "SELECT FROM " + table.OnlySql() + mapping::WhereSql(own_rows);
  if (!table.owner.has_code) return HasRows(target, table, query);
  RETURN_IF_ERROR(target.Run("BEGIN"));
  absl::StatusOr<bool> has_rows = HasRows(target, table, query);
  if (IsInterruption(has_rows.status()) && !pg::LostLockWait(has_rows.status())) return has_rows;
  RETURN_IF_ERROR(target.Run("ROLLBACK"));
  return has_rows;
}

}  // namespace pgbarge::tablesync
