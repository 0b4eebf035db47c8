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
  // Empty for a comment that is not ours.
  static PublicationComment Parse(absl::string_view text);
  std::string ToString() const;

  bool is_ours() const { return !slots.empty(); }
  void Forget(const std::string& slot);

  std::set<std::string> slots;  // That read the publication.
  // The rest is for consumers, which have no target to keep it on.
  std::set<std::string> consumers;  // Those of `slots` that are not replications.
  std::set<std::string> starting;   // Those of `consumers` that may never have existed.
  std::vector<FormerIdentity> made_full;
  // The patterns that a consumer made it for.
  bool has_selection = false;
  std::string tables;
  std::string excluded_tables;
};

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_PUBLICATION_COMMENT_H_
