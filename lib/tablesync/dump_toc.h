// Parses the table of contents of an archive in pg_dump's custom format.
#ifndef PGBARGE_LIB_TABLESYNC_DUMP_TOC_H_
#define PGBARGE_LIB_TABLESYNC_DUMP_TOC_H_

#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "lib/catalog/objects.h"

namespace pgbarge::tablesync {

// One entry of the table of contents: an object, or a comment or grant on one.
struct TocEntry {
  bool IsOneOf(std::initializer_list<absl::string_view> types) const {
    return absl::c_linear_search(types, type);
  }

  int id = 0;
  catalog::Address address;  // Zeros for comments, grants and the like.
  std::string type;          // As in "FK CONSTRAINT".
  std::string schema;
  std::string tag;
  bool follows_data = false;
  std::string sql;
  std::string drop_sql;
  std::string tablespace;
  std::string access_method;
  std::string owner;
  std::vector<int> dependencies;
};

// Returns the entries of the archive in `bytes`. An archive is used instead of a script because it
// marks where each object's SQL ends, and has no psql commands or settings that the target may
// lack.
absl::StatusOr<std::vector<TocEntry>> ReadArchive(absl::string_view bytes);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_DUMP_TOC_H_
