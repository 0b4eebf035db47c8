#include "lib/catalog/table_signature.h"

#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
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
        GROUP BY root),
    types (root, oid) AS (
        SELECT oid, reltype FROM pg_class WHERE oid = ANY ($1)
        UNION
        SELECT root, part FROM types JOIN pg_type t USING (oid), LATERAL (
            VALUES (typelem), (typbasetype)
            UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid) parts (part)
        WHERE part >= 16384),
    lists AS (
        SELECT root, string_agg(oid || ':' || names || CASE WHEN typrelid = root THEN ''
                                    ELSE ' x' || oid || ':' || writers END, ' ')
        FROM types JOIN pg_type t USING (oid), LATERAL (
            SELECT string_agg(name, ',' ORDER BY number) AS names,
                   string_agg(CASE name WHEN '' THEN '' ELSE writer::text END, ',' ORDER BY number)
                       AS writers
            FROM (
                SELECT attnum::int8,
                       CASE WHEN attisdropped THEN '' ELSE hashtext(attname::text)::text END, xmin
                FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
                UNION ALL SELECT oid::int8, hashtext(enumlabel::text)::text, xmin
                FROM pg_enum WHERE enumtypid = t.oid) named (number, name, writer)) list
        GROUP BY root)
    SELECT root, format('%s %s %s %s capture:%s', files.sum, places.sum, (
        SELECT sum(xmin::text::int8) FROM pg_attribute WHERE attrelid = root AND attnum > 0),
        lists.string_agg, (
        SELECT sum(xmin::text::int8) FROM pg_event_trigger WHERE evtname LIKE '!pgbarge%'))
    FROM files LEFT JOIN places USING (root) LEFT JOIN lists USING (root))";

// By number: a hash of each name, or nothing for a dropped column.
using Names = std::vector<std::string>;

struct Storage {
  explicit Storage(const std::string& text) {
    std::vector<std::string> fields = absl::StrSplit(text, absl::MaxSplits(' ', 3));
    fields.resize(4);
    std::tie(files, membership, columns) = std::tie(fields[0], fields[1], fields[2]);
    for (const absl::string_view list : absl::StrSplit(fields[3], ' ', absl::SkipEmpty())) {
      const std::pair<std::string, std::string> type_and_names = absl::StrSplit(list, ':');
      names[type_and_names.first] = absl::StrSplit(type_and_names.second, ',');
    }
    if (const auto triggers = names.extract("capture")) capture = triggers.mapped().front();
  }

  std::string files;
  std::string membership;
  std::string columns;
  std::string capture;
  // By type: the table's columns, and the fields and labels of each type in them. Under "x" and
  // the type, the xmin of each field and label.
  std::map<std::string, Names> names;
};

// A name comes to stand for other values by a rename, or by one being dropped and one added.
bool MayReuseAName(const Names& before, const Names& after) {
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

absl::StatusOr<std::map<Oid, std::string>> ReadSignatures(pg::Connection& connection,
                                                          const std::vector<Oid>& tables) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   connection.Query(kStorageSql, {pg::ArrayLiteral(tables)}));
  std::map<Oid, std::string> storage;
  for (const pg::Row row : result.rows()) storage[row.ObjectId(0)] = row.Text(1);
  return storage;
}

const char* SignaturesSql() { return kStorageSql; }

bool WasAltered(const std::string& before, const std::string& after) {
  const Storage then(before);
  const Storage now(after);
  if (then.files != now.files && then.columns != now.columns) return true;
  return absl::c_any_of(now.names, [&](const auto& entry) {
    const auto earlier = then.names.find(entry.first);
    return earlier != then.names.end() && MayReuseAName(earlier->second, entry.second);
  });
}

bool HasChangedShape(const std::string& before, const std::string& after) {
  return Storage(before).columns != Storage(after).columns || WasAltered(before, after);
}

SignatureChange CompareSignatures(const std::string& before, const std::string& after) {
  Storage then(before);
  const Storage now(after);
  SignatureChange change = {.has_other_files = then.files != now.files,
                            .has_other_columns = then.columns != now.columns};
  for (const auto& [type, names] : now.names) {
    if (!then.names.contains(type)) continue;
    const Names& earlier = then.names[type];
    // Only the table's own row type has no list of xmins.
    if (type.starts_with('x') || now.names.contains("x" + type)) {
      change.has_other_meaning |= MayReuseAName(earlier, names);
      continue;
    }
    change.columns_before = static_cast<int>(earlier.size());
    change.columns_after = static_cast<int>(names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      change.has_other_meaning |= !names[i].empty() &&
                                  (i >= earlier.size() || earlier[i] != names[i]) &&
                                  absl::c_linear_search(earlier, names[i]);
    }
  }
  return change;
}

bool HasMoved(const std::string& before, const std::string& after) {
  return Storage(before).membership != Storage(after).membership;
}

bool WasCaptureInterrupted(const std::string& before, const std::string& after) {
  const std::string triggers = Storage(before).capture;
  return !triggers.empty() && triggers != Storage(after).capture;
}

bool HasSameCapture(const std::string& before, const std::string& after) {
  return Storage(before).capture == Storage(after).capture;
}

std::string ColumnNameHash(const std::string& signature, Oid row_type, int column) {
  const Names names = Storage(signature).names[absl::StrCat(row_type)];
  return column >= 1 && column <= std::ssize(names) ? names[column - 1] : "";
}

bool MayHaveLeftPublication(const std::string& before, const std::string& after) {
  const Storage then(before);
  const Storage now(after);
  return then.files != now.files || then.membership != now.membership;
}

}  // namespace pgbarge::catalog
