// Installs, uses and removes capture: the event triggers that record a source's schema changes in
// its WAL. One capture serves all slots of a database, each of which is one of its readers.
#ifndef PGBARGE_LIB_CAPTURE_CAPTURE_H_
#define PGBARGE_LIB_CAPTURE_CAPTURE_H_

#include <optional>
#include <string>
#include <vector>

#include "lib/capture/json.h"
#include "lib/pg/connection.h"
#include "lib/source/publication_comment.h"
#include "lib/source/publication_setup.h"

namespace pgbarge::capture {

inline constexpr const char* kAskAdministrator =
    "Have a superuser run the SQL that pgbarge check --capture-sql prints.";

// What a source has of capture, and what this session's role can do about it.
struct Installation {
  // Returns OK if the role can use capture or install it, and otherwise the cause and the fix.
  // `is_required` installs it even beside a publication of all tables.
  absl::Status CheckUsable(bool is_required) const;

  // The OID of the table whose rows are the records. 0 unless capture and its publication exist.
  Oid table = 0;
  bool has_triggers = false;  // All of its event triggers exist and are enabled.
  bool may_use = false;

  bool has_schema = false;  // There is a schema pgbarge_capture, whoever has made it.
  bool may_install = false;
  bool is_standby = false;
  // A publication FOR ALL TABLES. A subscription to it would get capture's tables, and fail for
  // lack of them.
  std::string shared_publication;
  std::string role;
};

absl::StatusOr<Installation> FindInstallation(pg::Connection& source);

// Installs capture, unless another process just has.
absl::Status Install(pg::Connection& source);

// Installs capture if `installation` lacks it, and calls Register(). Returns the OID of the table
// whose rows are the records.
absl::StatusOr<Oid> Join(pg::Connection& source, Installation installation, const std::string& slot,
                         Oid publication, const std::optional<source::TablePatterns>& selection);

// Makes capture record for `slot`, for as long as that exists. With `selection`, capture also adds
// the new tables that match it to the publication.
absl::Status Register(pg::Connection& source, const std::string& slot, Oid publication,
                      const std::optional<source::TablePatterns>& selection);

// Returns the slots that capture still records for.
absl::StatusOr<std::set<std::string>> Unregister(pg::Connection& source, const std::string& slot);

// The tables to which capture has given REPLICA IDENTITY FULL.
absl::StatusOr<std::vector<source::FormerIdentity>> ListFormerIdentities(pg::Connection& source);

// Removes capture. Call it once it has no reader.
absl::Status Remove(pg::Connection& source);

// Returns the description of every object that capture would record.
absl::StatusOr<std::vector<Json>> DescribeAll(pg::Connection& source);

// Returns the present description of the object that `description` is of, or null if it is gone.
absl::StatusOr<Json> DescribeAgain(pg::Connection& source, const Json& description);

// Has capture publish a table, if the selection of `slot` asks for that, and describe it in a
// record. Does nothing if the table is gone or unlogged. Returns false if it is left unpublished.
absl::StatusOr<bool> Announce(pg::Connection& source, const std::string& slot, Oid table);

}  // namespace pgbarge::capture

#endif  // PGBARGE_LIB_CAPTURE_CAPTURE_H_
