// All the DDL that pgbarge runs on a source. Queries queue up behind a statement that waits for a
// lock, so each gives up quickly, and tries again until it succeeds or is stopped.
#ifndef PGBARGE_LIB_SOURCE_PUBLICATION_DDL_H_
#define PGBARGE_LIB_SOURCE_PUBLICATION_DDL_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lib/pg/connection.h"
#include "lib/source/publications.h"

namespace pgbarge::source {

// Runs `body` in a transaction that neither capture nor, if the role may prevent it, an ordinary
// event trigger sees; and again after each lock timeout. In messages, `action` follows "could not",
// and the sessions are named that have locks on `tables`.
absl::Status RunDdl(pg::Connection& source, const std::string& action,
                    absl::FunctionRef<absl::Status()> body,
                    const std::vector<catalog::TableName>& tables = {});

// Creates a publication that has no tables yet.
absl::StatusOr<Publication> CreatePublication(pg::Connection& source, const std::string& name,
                                              const PublicationComment& comment);
absl::Status CommentOnPublication(pg::Connection& source, const std::string& name,
                                  const PublicationComment& comment);
// Returns the statement of CommentOnPublication().
std::string CommentSql(const std::string& publication, const PublicationComment& comment);
absl::Status DropPublication(pg::Connection& source, const std::string& name);

// Adds `tables` to the publication. It lists them by name: that needs no superuser, and a keyless
// table that is created later cannot break the application. Refuses a table that has just lost its
// replica identity.
absl::Status Publish(pg::Connection& source, const std::string& publication,
                     const std::vector<UserTable>& tables);
// Removes `table` from the publication. Does nothing unless the publication lists it.
absl::Status Unpublish(pg::Connection& source, const std::string& publication, Oid table);

absl::StatusOr<FormerIdentity> ReadIdentity(pg::Connection& source, Oid table);
absl::Status MakeIdentityFull(pg::Connection& source, const catalog::TableName& table);

// The outcome of RestoreIdentity().
struct Restoration {
  std::string table;  // The table's name. Empty if it is gone, or no longer FULL.
  // If set, the table stays FULL: otherwise this publication would make its UPDATE and DELETE fail.
  std::string publication;
};
absl::StatusOr<Restoration> RestoreIdentity(pg::Connection& source, const FormerIdentity& former);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_PUBLICATION_DDL_H_
