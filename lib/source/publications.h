// Publications, and the tables that could be in one.
#ifndef PGBARGE_LIB_SOURCE_PUBLICATIONS_H_
#define PGBARGE_LIB_SOURCE_PUBLICATIONS_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"
#include "lib/source/publication_comment.h"

namespace pgbarge::source {

struct Publication {
  Oid oid = 0;
  // Of its catalog row. It changes with its options, name or owner, also if they are set back.
  std::string xmin;
  bool inserts = true;
  bool updates = true;
  bool deletes = true;
  bool truncates = true;
  PublicationComment comment;
};

// Those of the database, by name.
absl::StatusOr<std::map<std::string, Publication>> ListPublications(pg::Connection& connection);

// Refuses a name that is one of theirs but for its letter case.
absl::Status CheckNoCaseVariant(const std::map<std::string, Publication>& publications,
                                const std::string& wanted);

// A table or schema that a publication lists. One that is taken out and put back gets a new `oid`.
struct PublishedObject {
  bool operator==(const PublishedObject&) const = default;

  Oid oid = 0;
  Oid object_oid = 0;
  std::string name;  // As in "table public.orders" or "schema sales".
};

// In the order of their OIDs. A publication FOR ALL TABLES has none.
absl::StatusOr<std::vector<PublishedObject>> ListPublishedObjects(pg::Connection& connection,
                                                                  Oid publication);

// The two halves of ListPublishedObjects(), for a caller that sends several queries at once.
pg::Request PublishedObjectsRequest(int server_version, Oid publication);
std::vector<PublishedObject> ParsePublishedObjects(const pg::Result& result);

// The names of those of `members` whose table or schema still exists, or `also_by_name`, has one.
absl::StatusOr<std::vector<std::string>> FindStillExisting(
    pg::Connection& connection, const std::vector<PublishedObject>& members, bool also_by_name);

// A replication leaves out pgbarge's own tables, and those of ListJobTables().
enum class Reader { kReplication, kConsumer };

// pg_cron's tables. A job that is in them runs, so they must not reach a target before the cutover.
absl::StatusOr<std::set<Oid>> ListJobTables(pg::Connection& connection);

struct PublishedTable {
  catalog::TableName name;
  std::set<std::string> columns;  // Empty means all.
  std::string row_filter;         // An SQL condition, or empty.
  Oid oid = 0;
};

// The tables under whose names the changes are sent.
absl::StatusOr<std::vector<PublishedTable>> ListPublishedTables(
    pg::Connection& connection, const std::string& publication,
    Reader reader = Reader::kReplication);

// The same tables, and all their partitions.
absl::StatusOr<std::set<Oid>> ListPublishedOids(pg::Connection& connection,
                                                const std::string& publication);

struct UserTable {
  enum class Identity {
    kUsable,
    // With these two, UPDATE and DELETE fail on the source once the table is published. REPLICA
    // IDENTITY FULL mends only the first.
    kMissing,
    kVirtualColumn,
    // Before PostgreSQL 18 the stream leaves out a generated key column, so rows cannot be matched.
    kGeneratedKey,
  };

  Oid oid = 0;
  catalog::TableName name;
  Identity identity = Identity::kUsable;
};

// Of tables of any type that has one.
template <typename Table>
std::set<Oid> OidsOf(const std::vector<Table>& tables) {
  std::set<Oid> oids;
  for (const Table& table : tables) oids.insert(table.oid);
  return oids;
}

// Says what is wrong with its identity, and how to mend that.
absl::Status CheckIdentity(const UserTable& table, bool is_published);

// The logged tables that hold users' rows: partitions rather than their parents, and neither
// pgbarge's own nor those whose rows belong to an extension. With `among`, only of those.
absl::StatusOr<std::vector<UserTable>> ListUserTables(pg::Connection& connection,
                                                      const std::vector<Oid>& among = {},
                                                      Reader reader = Reader::kReplication);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_PUBLICATIONS_H_
