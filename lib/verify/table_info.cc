#include "lib/verify/table_info.h"

#include <algorithm>
#include <set>

#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/types.h"
#include "lib/pg/quote.h"
#include "lib/verify/hash.h"

namespace pgbarge::verify {
namespace {

// The functions give NULL for a table that has been dropped since the snapshot.
constexpr const char* kLeavesSql = R"(
    SELECT root, pg_relation_size(leaf) / current_setting('block_size')::int,
           has_table_privilege(root, 'SELECT'),
           (SELECT relkind = 'f' FROM pg_class WHERE oid = leaf)
    FROM ROWS FROM (unnest($1::oid[]), unnest($2::oid[])) leaves (root, leaf))";

// One row for each key column. An expression has no name.
constexpr const char* kKeysSql = R"(
    SELECT indrelid, position,
           (SELECT attname FROM pg_attribute
            WHERE attrelid = indrelid AND attnum = indkey[position])
    FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) position
    WHERE indrelid = ANY ($1::oid[]) AND indisunique AND indisvalid AND indpred IS NULL
    ORDER BY indisprimary DESC, indisreplident DESC, indexrelid, position)";

// The given types, and those under their domains and in their arrays. One that borrows the send
// function of another type, as refcursor does, cannot be passed to that, and so gets no name.
constexpr const char* kTypesSql = R"(
    WITH RECURSIVE reached (oid) AS (
        SELECT unnest($1::oid[])
        UNION
        SELECT CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END
        FROM reached JOIN pg_type USING (oid))
    SELECT oid, CASE WHEN oid < 10000 AND typtype <> 'c' AND NOT is_borrowed THEN typname END, typtypmod, typsend,
           typbasetype, CASE WHEN typinput = 'array_in'::regproc THEN typelem END
    FROM reached JOIN pg_type t USING (oid), LATERAL (SELECT EXISTS (
        SELECT FROM pg_proc p JOIN pg_type argument ON argument.oid = proargtypes[0]
        WHERE p.oid = t.typsend AND argument.oid <> t.oid AND argument.typtype <> 'p')) send (is_borrowed))";

absl::Status AddStorage(pg::Connection& connection, TableInfo& info) {
  std::vector<Oid> roots;
  std::vector<Oid> leaves;
  for (const auto& [name, table] : info.tables) {
    // source::RowsSql() has no ctid for a table that it reads as the owner.
    info.storage[table.oid].can_read_ctid = !table.owner.has_code_in_planning;
    roots.insert(roots.end(), table.leaves.size(), table.oid);
    leaves.insert(leaves.end(), table.leaves.begin(), table.leaves.end());
  }
  ASSIGN_OR_RETURN(
      const pg::Result result,
      connection.Query(kLeavesSql, {pg::ArrayLiteral(roots), pg::ArrayLiteral(leaves)}));
  for (const pg::Row row : result.rows()) {
    Storage& storage = info.storage[row.ObjectId(0)];
    storage.pages += row.Int(1);
    storage.longest_leaf_pages = std::max<uint64_t>(storage.longest_leaf_pages, row.Int(1));
    storage.can_read_ctid &= row.Bool(2);
    storage.has_foreign_leaf |= row.Bool(3);
  }
  return absl::OkStatus();
}

absl::Status AddKeys(pg::Connection& connection, TableInfo& info) {
  const auto oids = Collect(info.tables, [](const auto& entry) { return entry.second.oid; });
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(kKeysSql, {pg::ArrayLiteral(oids)}));
  for (const pg::Row row : result.rows()) {
    auto& keys = info.storage[row.ObjectId(0)].unique_keys;
    if (row.Int(1) == 0) keys.emplace_back();
    keys.back().push_back(row.Text(2));
  }
  return absl::OkStatus();
}

absl::Status AddTypes(pg::Connection& connection, TableInfo& info) {
  std::set<Oid> oids;
  for (const auto& [name, table] : info.tables) {
    for (const catalog::Column& column : table.columns) oids.insert(column.type_oid);
  }
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(kTypesSql, {pg::ArrayLiteral(oids)}));
  for (const pg::Row row : result.rows()) {
    oids.insert(row.ObjectId(0));
    info.types[row.ObjectId(0)] = {.type = {.name = row.Text(1),
                                            .modifier = static_cast<int>(row.Int(2)),
                                            .send_function = row.Text(3)},
                                   .domain_base = row.ObjectId(4),
                                   .element = row.ObjectId(5)};
  }
  ASSIGN_OR_RETURN(const auto types,
                   catalog::DescribeTypes(connection, {oids.begin(), oids.end()}));
  for (const auto& [oid, type] : types) info.types[oid].type.binary_form = type.binary_form;
  return absl::OkStatus();
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): as deep as the type's definition.
ValueType TableInfo::TypeOf(Oid oid, int modifier) const {
  const TypeNode& node = types.at(oid);
  if (node.domain_base != 0) return TypeOf(node.domain_base, node.type.modifier);
  ValueType type = node.type;
  type.modifier = modifier;
  if (node.element != 0) type.element = std::make_shared<ValueType>(TypeOf(node.element, modifier));
  return type;
}

absl::StatusOr<TableInfo> ReadTableInfo(pg::Connection& connection,
                                        const std::vector<catalog::TableName>& names) {
  TableInfo info = {.version = connection.server_version(),
                    .server_encoding = connection.Setting("server_encoding"),
                    .client_encoding = connection.Setting("client_encoding"),
                    .time_zone = connection.Setting("TimeZone")};
  ASSIGN_OR_RETURN(const pg::Result sample, connection.Query(HashSampleSql(), {}));
  info.hash_sample = sample.front().Text(0);
  ASSIGN_OR_RETURN(info.tables, catalog::DescribeTables(connection, names));
  RETURN_IF_ERROR(AddStorage(connection, info));
  RETURN_IF_ERROR(AddKeys(connection, info));
  RETURN_IF_ERROR(AddTypes(connection, info));
  return info;
}

}  // namespace pgbarge::verify
