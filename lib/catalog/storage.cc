#include "lib/catalog/storage.h"

#include <tuple>

#include "absl/strings/str_split.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::catalog {
namespace {

// Any change to a catalog row gives it another xmin, also one that is taken back.
constexpr const char* kStorageSql = R"(
    WITH RECURSIVE tree (root, oid) AS (
        SELECT oid, oid FROM pg_class WHERE oid = ANY ($1)
        UNION ALL
        SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
        WHERE (SELECT relispartition FROM pg_class WHERE oid = inhrelid)),
    family (root, oid) AS (
        TABLE tree UNION SELECT root, pg_partition_ancestors(root) FROM tree WHERE oid = root),
    files AS (
        SELECT root, sum(relfilenode::int8) FROM tree JOIN pg_class USING (oid) GROUP BY root),
    places AS (
        SELECT root, sum(xmin::text::int8) FROM family, LATERAL (
            SELECT xmin FROM pg_inherits WHERE inhrelid = oid
            UNION ALL SELECT xmin FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = oid
              AND refclassid = 'pg_namespace'::regclass) ties
        GROUP BY root)
    SELECT root, format('%s %s %s %s', files.sum, places.sum, columns.sum, columns.names)
    FROM files LEFT JOIN places USING (root), LATERAL (
        SELECT sum(xmin::text::int8),
               string_agg(CASE WHEN attisdropped THEN '' ELSE hashtext(attname::text)::text END, ','
                          ORDER BY attnum) AS names
        FROM pg_attribute WHERE attrelid = root AND attnum > 0) columns)";

struct Storage {
  explicit Storage(const std::string& text) {
    std::vector<std::string> fields = absl::StrSplit(text, ' ');
    fields.resize(4);
    std::tie(files, place, definitions) = std::tie(fields[0], fields[1], fields[2]);
    columns = absl::StrSplit(fields[3], ',');
  }

  std::string files;
  std::string place;
  std::string definitions;           // Of the columns.
  std::vector<std::string> columns;  // By number: a hash of the name, or empty if it is dropped.
};

// A name comes to stand for another column by a rename, or by one being dropped and one added.
bool MayReuseAName(const std::vector<std::string>& before, const std::vector<std::string>& after) {
  bool has_dropped = false;
  bool has_added = false;
  for (size_t i = 0; i < after.size(); ++i) {
    if (i < before.size() && before[i] == after[i]) continue;
    if (after[i].empty()) {
      has_dropped = true;
    } else if (i < before.size()) {
      return true;
    } else {
      has_added = true;
    }
  }
  return has_dropped && has_added;
}

}  // namespace

absl::StatusOr<std::map<Oid, std::string>> DescribeStorage(pg::Connection& connection,
                                                           const std::vector<Oid>& tables) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   connection.Query(kStorageSql, {pg::ArrayLiteral(tables)}));
  std::map<Oid, std::string> storage;
  for (const pg::Row row : result.rows()) storage[row.ObjectId(0)] = row.Text(1);
  return storage;
}

bool WasAltered(const std::string& before, const std::string& after) {
  const Storage then(before);
  const Storage now(after);
  return (then.files != now.files && then.definitions != now.definitions) ||
         MayReuseAName(then.columns, now.columns);
}

bool MayHaveStrayed(const std::string& before, const std::string& after) {
  const Storage then(before);
  const Storage now(after);
  return then.files != now.files || then.place != now.place;
}

}  // namespace pgbarge::catalog
