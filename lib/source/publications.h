// Catalog queries about the source's publications, and about the tables that could be published.
#ifndef PGBARGE_LIB_SOURCE_PUBLICATIONS_H_
#define PGBARGE_LIB_SOURCE_PUBLICATIONS_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/base/collect.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"
#include "lib/source/findings.h"
#include "lib/source/publication_comment.h"

namespace pgbarge::source {

struct Publication {
  bool has_all_actions() const { return inserts && updates && deletes && truncates; }

  Oid oid = 0;
  // The xmin of its pg_publication row. It changes with its options, name or owner, also if they
  // are set back.
  std::string xmin;
  bool inserts = true;
  bool updates = true;
  bool deletes = true;
  bool truncates = true;
  PublicationComment comment;
  bool has_all_tables = false;
};

// Returns the database's publications, by name.
absl::StatusOr<std::map<std::string, Publication>> ListPublications(pg::Connection& connection);

// Adds the blockers for creating publication `name`, which is not among `publications`. A name that
// the user has typed may be a typo, and is not wanted unless they say so. `existing_slot` is the
// slot that is to read it, if that exists already.
void CheckMayCreate(const std::map<std::string, Publication>& publications, const std::string& name,
                    bool is_wanted, const std::string& existing_slot, Findings& findings);

// A table or schema that a publication lists. One that is taken out and put back gets a new `oid`.
struct PublishedObject {
  bool operator==(const PublishedObject&) const = default;

  Oid oid = 0;
  Oid object_oid = 0;
  std::string name;  // As in "table public.orders" or "schema sales".
};

// Returns the tables and schemas that a publication lists, ordered by `oid`. A publication FOR ALL
// TABLES has none.
absl::StatusOr<std::vector<PublishedObject>> ListPublishedObjects(pg::Connection& connection,
                                                                  Oid publication);

// The two halves of ListPublishedObjects(), for a caller that sends several queries at once.
pg::Request PublishedObjectsRequest(int server_version, Oid publication);
std::vector<PublishedObject> ParsePublishedObjects(const pg::Result& result);

// Returns the names of those `members` whose table or schema still exists. With `also_by_name`,
// another object with the same name counts too.
absl::StatusOr<std::set<std::string>> FindStillExisting(pg::Connection& connection,
                                                        const std::vector<PublishedObject>& members,
                                                        bool also_by_name);

// Who reads a publication: Replicate() or Consume(). A replication leaves out pgbarge's own tables,
// and those of ListJobTables().
enum class Reader { kReplication, kConsumer };

// Returns pg_cron's tables. A job that is in them runs, so they must not reach a target before the
// cutover.
absl::StatusOr<std::set<Oid>> ListJobTables(pg::Connection& connection);

struct PublishedTable {
  catalog::TableName name;
  std::set<std::string> columns;  // Empty means all.
  std::string row_filter;         // An SQL condition, or empty.
  Oid oid = 0;
  bool has_column_list = false;  // If not, `columns` has all that the source can send.
};

// Returns the tables under whose names the publication's changes are sent.
absl::StatusOr<std::vector<PublishedTable>> ListPublishedTables(
    pg::Connection& connection, const std::string& publication,
    Reader reader = Reader::kReplication);

// Returns the OIDs of the publication's tables, and of all their partitions.
absl::StatusOr<std::set<Oid>> ListPublishedOids(pg::Connection& connection,
                                                const std::string& publication);

// Returns a query for the table under whose name a publication sends the changes of `table`. It has
// no row if the publication does not cover that. Both arguments are SQL expressions for an OID.
// Unlike pg_publication_tables, it waits for no lock, and does not ask whether the table is logged.
std::string SentAsSql(int server_version, absl::string_view publication, absl::string_view table);

// The part of a table that pgbarge's own publication is to have (filters.h).
struct TableFilter {
  std::set<std::string> hidden;   // The columns that are left out.
  std::set<std::string> columns;  // The column list, if any is.
  std::string condition;          // Empty for all rows.
  absl::Status problem;           // Why the table cannot be published so.
};

struct UserTable {
  enum class Identity {
    kUsable,
    // With kMissing and kVirtualColumn, UPDATE and DELETE fail on the source once the table is
    // published. REPLICA IDENTITY FULL fixes only kMissing.
    kMissing,
    kVirtualColumn,
    // Before PostgreSQL 18 the stream leaves out a generated key column, so rows cannot be matched.
    kGeneratedKey,
    // UPDATE and DELETE would fail, as the row filter reads a column that is not in the key.
    kLacksFilterColumn,
  };

  Oid oid = 0;
  catalog::TableName name;
  Identity identity = Identity::kUsable;
  TableFilter filter;
};

// Returns what `table` will be once it is published with its filter.
inline PublishedTable AsPublished(const UserTable& table) {
  return {table.name, table.filter.columns, table.filter.condition, table.oid,
          !table.filter.hidden.empty()};
}

// Returns the `oid` field of each of `tables`.
template <typename Table>
std::set<Oid> OidsOf(const std::vector<Table>& tables) {
  return CollectSet(tables, &Table::oid);
}

// Returns an error that says what is wrong with the table's replica identity and how to fix it, or
// OK.
absl::Status CheckIdentity(const UserTable& table, bool is_published);

// Selects the extensions' configuration tables that the role may not publish, and that nobody has.
// A replication sends their rows whole, at the copy and at the cutover.
inline constexpr const char* kUnpublishableSql = R"(
    SELECT config.oid FROM pg_extension JOIN pg_class config ON config.oid = ANY (extconfig)
    WHERE relkind = 'r' AND extname <> 'pg_cron' AND NOT pg_has_role(relowner, 'USAGE')
      AND config.oid NOT IN (SELECT prrelid FROM pg_publication_rel WHERE prpubid IN (
          SELECT oid FROM pg_publication WHERE obj_description(oid, 'pg_publication') ~ '^Made by pgbarge')))";

// Returns the logged tables that hold users' rows: partitions rather than their parents, and
// neither pgbarge's own, nor those whose rows belong to an extension, nor for a replication those
// of kUnpublishableSql. If `among` is not empty, only
// those tables are considered.
absl::StatusOr<std::vector<UserTable>> ListUserTables(pg::Connection& connection,
                                                      const std::vector<Oid>& among = {},
                                                      Reader reader = Reader::kReplication);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_PUBLICATIONS_H_
