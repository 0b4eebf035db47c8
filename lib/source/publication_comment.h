// What pgbarge writes in the comment of a publication that it made, so that the source alone shows
// what is ours. It is a stored format.
#ifndef PGBARGE_LIB_SOURCE_PUBLICATION_COMMENT_H_
#define PGBARGE_LIB_SOURCE_PUBLICATION_COMMENT_H_

#include <set>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "lib/pg/connection.h"

namespace pgbarge::source {

// A source table's replica identity, before pgbarge made it FULL.
struct FormerIdentity {
  Oid table_oid = 0;
  std::string kind;   // As in pg_class.relreplident.
  Oid index_oid = 0;  // For kind "i".
};

struct PublicationComment {
  // Parses a comment. The result is empty if pgbarge did not write it.
  static PublicationComment Parse(absl::string_view text);
  std::string ToString() const;

  bool is_ours() const { return !slots.empty(); }
  void Forget(const std::string& slot);

  std::set<std::string> slots;  // The slots that read the publication.
  // The remaining fields are for Consume(), which has no target database to store them in.
  std::set<std::string> consumers;  // Those of `slots` that are not replications.
  std::set<std::string> starting;  // Those of `consumers` whose slot may not have been created yet.
  std::vector<FormerIdentity> made_full;
  // The --tables and --exclude-tables with which a consumer created the publication.
  bool has_selection = false;
  std::string tables;
  std::string excluded_tables;
  // These two are only on a slot's record (slot_record.h): what a consumer knows of its tables, and
  // the OIDs of those that it has been asked to send again.
  std::string state;
  std::set<std::string> requests;
};

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_PUBLICATION_COMMENT_H_
