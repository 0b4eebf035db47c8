#include "lib/source/publication_ddl.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/catalog/as_owner.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/pg/sessions.h"
#include "lib/source/filters.h"

namespace pgbarge::source {
namespace {

// Begins each DDL transaction. The lock that publishing a table takes blocks no query, and
// autovacuum gives way to it after a second.
constexpr const char* kBegin = "BEGIN; SET LOCAL lock_timeout = '2s';";
// The lock_timeout for an ACCESS EXCLUSIVE lock, and so how long the application may be kept
// waiting.
constexpr const char* kShortLockTimeoutSql = "SET LOCAL lock_timeout = '100ms';";

// Each table stays locked until the commit, and the server's lock table is shared with the
// application.
constexpr size_t kTablesPerTransaction = 100;

// Keeps others from publishing or altering the table.
absl::Status LockAgainstDdl(pg::Connection& source, const catalog::TableName& table) {
  return source.Run(absl::StrFormat("LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE", table.Quoted()));
}

absl::Status SetIdentity(pg::Connection& source, const catalog::TableName& table,
                         const std::string& identity) {
  return source.Run(absl::StrCat(kShortLockTimeoutSql, "ALTER TABLE ONLY ", table.Quoted(),
                                 " REPLICA IDENTITY ", identity));
}

absl::Status PublishSome(pg::Connection& source, const std::string& publication,
                         absl::Span<const UserTable> tables) {
  const auto names = Collect(tables, MemberSql);
  RETURN_IF_ERROR(
      source.Run(absl::StrFormat("ALTER PUBLICATION %s ADD TABLE %s",
                                 pg::QuoteIdentifier(publication), absl::StrJoin(names, ", "))));
  // The replica identities are checked again, now that the tables are locked.
  ASSIGN_OR_RETURN(const std::vector<UserTable> locked,
                   ListUserTables(source, Collect(tables, &UserTable::oid), Reader::kConsumer));
  for (const UserTable& table : locked) {
    if (table.identity == UserTable::Identity::kUsable) continue;
    return Refusal(
        absl::StrFormat("table %s has just lost its replica identity", table.name.ToString()),
        "Run again.");
  }
  return absl::OkStatus();
}

// Returns the array of the processes that have locks on `tables`, or on capture's if it is empty.
std::string LockHoldersSql(const std::vector<catalog::TableName>& tables) {
  return absl::StrFormat(R"(ARRAY(
      SELECT coalesce(pid, 0) FROM pg_locks
      JOIN pg_class c ON c.oid = relation JOIN pg_namespace n ON n.oid = relnamespace
      WHERE granted AND %s
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())))",
                         tables.empty()
                             ? "nspname = 'pgbarge_capture'"
                             : absl::StrFormat("nspname || '.' || relname = ANY (%s)",
                                               pg::QuoteLiteral(pg::ArrayLiteral(Collect(
                                                   tables, &catalog::TableName::Unquoted)))));
}

}  // namespace

std::string CommentSql(const std::string& publication, const PublicationComment& comment) {
  return absl::StrFormat("COMMENT ON PUBLICATION %s IS %s", pg::QuoteIdentifier(publication),
                         pg::QuoteLiteral(comment.ToString()));
}

absl::Status RunDdl(pg::Connection& source, const std::string& action,
                    absl::FunctionRef<absl::Status()> body,
                    const std::vector<catalog::TableName>& tables) {
  Backoff delays(absl::Milliseconds(500), absl::Seconds(5));
  while (true) {
    RETURN_IF_ERROR(
        source.Run(absl::StrCat(kBegin, catalog::kSilenceCaptureSql, catalog::kTryReplicaRoleSql)));
    const absl::Status status = body();
    if (status.ok()) return source.Run("COMMIT");
    if (pg::LostLockWait(status) || !IsInterruption(status)) {
      RETURN_IF_ERROR(source.Run("ROLLBACK"));
    }
    if (!pg::LostLockWait(status)) return Annotate(status, "could not " + action);
    const absl::Duration delay = delays.Next();
    ASSIGN_OR_RETURN(const std::string holders,
                     pg::DescribeSessions(source, LockHoldersSql(tables)));
    LOG(WARNING) << "could not " << action
                 << ", as another session on the source holds a lock; trying again in " << delay
                 << (holders.empty() ? "" : "\nDETAIL: Locks are held by " + holders);
    RETURN_IF_ERROR(Sleep(delay, source.stop()));
  }
}

absl::StatusOr<Publication> CreatePublication(pg::Connection& source, const std::string& name,
                                              const PublicationComment& comment) {
  RETURN_IF_ERROR(RunDdl(source, absl::StrFormat("create publication \"%s\"", name), [&] {
    // PostgreSQL 18 rejects updates of a table whose identity has an unpublished generated
    // column.
    return source.Run(absl::StrCat(
        "CREATE PUBLICATION ", pg::QuoteIdentifier(name),
        source.server_version() >= 180000 ? " WITH (publish_generated_columns = stored)" : "", ";",
        CommentSql(name, comment)));
  }));
  ASSIGN_OR_RETURN(auto publications, ListPublications(source));
  return publications[name];
}

absl::Status CommentOnPublication(pg::Connection& source, const std::string& name,
                                  const PublicationComment& comment) {
  return RunDdl(source, absl::StrFormat("note the slots of publication \"%s\"", name),
                [&] { return source.Run(CommentSql(name, comment)); });
}

absl::Status DropPublication(pg::Connection& source, const std::string& name) {
  return RunDdl(source, absl::StrFormat("drop publication \"%s\"", name),
                [&] { return source.Run("DROP PUBLICATION " + pg::QuoteIdentifier(name)); });
}

absl::Status Publish(pg::Connection& source, const std::string& publication,
                     const std::vector<UserTable>& tables) {
  for (size_t i = 0; i < tables.size(); i += kTablesPerTransaction) {
    const auto some = absl::MakeSpan(tables).subspan(i, kTablesPerTransaction);
    RETURN_IF_ERROR(RunDdl(
        source, absl::StrFormat("add tables to publication \"%s\"", publication),
        [&] { return PublishSome(source, publication, some); }, Collect(some, &UserTable::name)));
  }
  return absl::OkStatus();
}

absl::Status Unpublish(pg::Connection& source, const std::string& publication, Oid table) {
  return RunDdl(source, absl::StrFormat("take a table out of publication \"%s\"", publication),
                [&]() -> absl::Status {
                  ASSIGN_OR_RETURN(const pg::Result statement,
                                   source.Query(R"(
        SELECT format('ALTER PUBLICATION %I DROP TABLE ONLY %s', pubname, prrelid::regclass)
        FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
        WHERE pubname = $1 AND prrelid = $2)",
                                                {publication, absl::StrCat(table)}));
                  return statement.empty() ? absl::OkStatus()
                                           : source.Run(statement.front().Text(0));
                });
}

absl::StatusOr<FormerIdentity> ReadIdentity(pg::Connection& source, Oid table) {
  ASSIGN_OR_RETURN(const pg::Result result, source.Query(R"(
      SELECT (SELECT relreplident FROM pg_class WHERE oid = $1),
             (SELECT indexrelid FROM pg_index WHERE indrelid = $1 AND indisreplident))",
                                                         {absl::StrCat(table)}));
  return FormerIdentity{
      .table_oid = table, .kind = result.front().Text(0), .index_oid = result.front().ObjectId(1)};
}

absl::Status MakeIdentityFull(pg::Connection& source, const catalog::TableName& table) {
  return RunDdl(source, "set REPLICA IDENTITY FULL on table " + table.ToString(),
                [&] {
                  RETURN_IF_ERROR(LockAgainstDdl(source, table));
                  return SetIdentity(source, table, "FULL");
                },
                {table});
}

absl::StatusOr<Restoration> RestoreIdentity(pg::Connection& source, const FormerIdentity& former) {
  const std::string oid = absl::StrCat(former.table_oid);
  ASSIGN_OR_RETURN(const pg::Result found,
                   source.Query(R"(
      SELECT nspname, relname, coalesce(
          (SELECT format('USING INDEX %I', relname) FROM pg_class JOIN pg_index ON indexrelid = oid
           WHERE oid = $3 AND indrelid = $1 AND indisvalid),
          CASE $2 WHEN 'n' THEN 'NOTHING' ELSE 'DEFAULT' END)
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      WHERE c.oid = $1 AND relreplident = 'f')",
                                {oid, former.kind, absl::StrCat(former.index_oid)}));
  if (found.empty()) return Restoration();
  const catalog::TableName table = {found.front().Text(0), found.front().Text(1)};
  Restoration restoration = {.table = table.ToString()};
  RETURN_IF_ERROR(RunDdl(source, "restore the replica identity of table " + table.ToString(),
                         [&]() -> absl::Status {
                           RETURN_IF_ERROR(LockAgainstDdl(source, table));
                           ASSIGN_OR_RETURN(const pg::Result publisher, source.Query(R"(
        SELECT min(pubname::text) FROM pg_publication, pg_get_publication_tables(pubname::text)
        WHERE (pubupdate OR pubdelete)
          AND relid IN (SELECT $1::oid UNION SELECT relid FROM pg_partition_ancestors($1::oid)))",
                                                                                     {oid}));
                           restoration.publication = publisher.front().Text(0);
                           return restoration.publication.empty()
                                      ? SetIdentity(source, table, found.front().Text(2))
                                      : absl::OkStatus();
                         },
                         {table}));
  return restoration;
}

}  // namespace pgbarge::source
