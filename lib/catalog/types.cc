#include "lib/catalog/types.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::catalog {
namespace {

// The types in $3 and those that a subquery selects, and all that they are built from. Arrays are
// marked 'a'.
constexpr const char* kTypesSql = R"(
    WITH RECURSIVE parts AS NOT MATERIALIZED (
        SELECT t.oid, CASE
            WHEN typtype = 'd' THEN ARRAY[typbasetype]
            WHEN typtype = 'r' THEN ARRAY(SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)
            WHEN typtype = 'm' THEN ARRAY(SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid)
            WHEN typtype = 'c' THEN ARRAY(
                SELECT atttypid FROM pg_attribute
                WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
            WHEN typinput = 'array_in'::regproc THEN ARRAY[typelem] END AS parts
        FROM pg_type t),
    reached (oid) AS (
        SELECT unnest($3::oid[] || ARRAY(%s))
        UNION SELECT unnest((SELECT parts FROM parts WHERE parts.oid = reached.oid)) FROM reached)
    SELECT t.oid, CASE WHEN typinput = 'array_in'::regproc THEN 'a' ELSE typtype END,
           n.nspname, t.typname, typsend::oid <> 0 AND typreceive::oid <> 0,
           array_to_string((SELECT parts FROM parts WHERE parts.oid = t.oid), ','),
           CASE WHEN typsubscript <> 'array_subscript_handler'::regproc THEN typarray END,
           CASE WHEN t.oid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN typlen END,
           typlen > 0 AND n.nspname = 'pg_catalog' AND EXISTS (
               SELECT FROM pg_opclass JOIN pg_am am ON am.oid = opcmethod
               WHERE amname = 'hash' AND opcdefault AND opcintype = t.oid),
           typsend::oid = 0
    FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
    WHERE t.oid = ANY (ARRAY(TABLE reached)))";

struct Node {
  char kind = 0;
  std::string schema;
  std::string name;
  bool has_binary_io = false;
  std::vector<Oid> parts;
  Oid array_oid = 0;
  size_t integer_size = 0;
  bool is_quick_to_hash = false;
  bool lacks_send = false;
};

using Nodes = absl::flat_hash_map<Oid, Node>;

Oid BaseOf(const Nodes& nodes, Oid oid) {
  while (nodes.at(oid).kind == 'd') oid = nodes.at(oid).parts.front();
  return oid;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the type's definition.
std::string BinaryForm(const Nodes& nodes, Oid oid) {
  const Node& node = nodes.at(BaseOf(nodes, oid));
  if (!node.has_binary_io || node.kind == 'p') return "";
  if (node.kind == 'b') {
    const bool is_oid_alias = node.schema == "pg_catalog" && absl::StartsWith(node.name, "reg");
    // No schema: an extension may be installed in a different one on each side.
    return is_oid_alias ? "" : pg::QuoteIdentifier(node.name);
  }
  std::string form = {node.kind, '('};
  for (const Oid part : node.parts) {
    const std::string part_form = BinaryForm(nodes, part);
    if (part_form.empty()) return "";
    absl::StrAppend(&form, part_form, ",");
  }
  return form + ")";
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the type's definition.
bool HoldsDomain(const Nodes& nodes, const Node& node) {
  // NOLINTNEXTLINE(readability-use-anyofallof): a lambda would hide the recursive call.
  for (const Oid part : node.parts) {
    if (nodes.at(part).kind == 'd' || HoldsDomain(nodes, nodes.at(part))) return true;
  }
  return false;
}

WireType BuiltInReader(Oid oid, const Node& node) {
  constexpr Oid kFirstUnstableOid = 10000;
  if (node.kind == 'e') return kText;  // An enum is sent as its label.
  if (oid >= kFirstUnstableOid || node.kind == 'c') return {};
  return {.oid = oid, .array_oid = node.array_oid};
}

// Describes `oids`, the types of the columns of `tables`, and the parts of all those.
absl::StatusOr<absl::flat_hash_map<Oid, Type>> ReadTypes(pg::Connection& connection,
                                                         const std::vector<TableName>& tables,
                                                         std::vector<Oid> oids) {
  pg::Request of_tables = ColumnTypesRequest(tables);
  of_tables.parameters.push_back(pg::ArrayLiteral(std::set(oids.begin(), oids.end())));
  ASSIGN_OR_RETURN(
      const pg::Result result,
      connection.Query(absl::StrFormat(kTypesSql, of_tables.sql), of_tables.parameters));
  Nodes nodes;
  for (const pg::Row row : result.rows()) {
    const std::vector<std::string> parts = absl::StrSplit(row.Text(5), ',', absl::SkipEmpty());
    oids.push_back(row.ObjectId(0));
    nodes[row.ObjectId(0)] = {
        .kind = row.Text(1)[0],
        .schema = row.Text(2),
        .name = row.Text(3),
        .has_binary_io = row.Bool(4),
        .parts = Collect(parts, [](const std::string& part) -> Oid { return std::stoul(part); }),
        .array_oid = row.ObjectId(6),
        .integer_size = static_cast<size_t>(row.Int(7)),
        .is_quick_to_hash = row.Bool(8),
        .lacks_send = row.Bool(9)};
  }

  // Binary xml in any other encoding gains a declaration, which the reader then stores.
  if (constexpr Oid kXmlOid = 142; nodes.contains(kXmlOid)) {
    nodes[kXmlOid].has_binary_io = connection.Setting("client_encoding") == "UTF8";
  }

  absl::flat_hash_map<Oid, Type> types;
  for (const Oid oid : oids) {
    if (!types.try_emplace(oid).second || !nodes.contains(oid)) continue;
    const Oid base_oid = BaseOf(nodes, oid);
    const Node& base = nodes.at(base_oid);
    // varchar and text values are alike. Arrays of them are not, as they embed the element's OID.
    const bool is_varchar = base.schema == "pg_catalog" && base.name == "varchar";
    types[oid] = {.base = {.oid = base_oid, .array_oid = base.array_oid},
                  .base_sql = absl::StrCat(pg::QuoteIdentifier(base.schema), ".",
                                           pg::QuoteIdentifier(base.name)),
                  .built_in = BuiltInReader(base_oid, base),
                  .integer_size = base.integer_size,
                  .holds_domain = HoldsDomain(nodes, base),
                  .is_quick_to_hash = base.is_quick_to_hash,
                  .is_sent_as_text = nodes.at(oid).lacks_send,
                  .binary_form = is_varchar ? pg::QuoteIdentifier("text") : BinaryForm(nodes, oid)};
  }
  return types;
}

}  // namespace

bool HasUnreadableInterval(const Type& sent, int sender_version, int reader_version) {
  constexpr int kInfiniteIntervals = 170000;
  return sender_version >= kInfiniteIntervals && reader_version < kInfiniteIntervals &&
         absl::StrContains(sent.binary_form, "\"interval\"");
}

absl::StatusOr<absl::flat_hash_map<Oid, Type>> DescribeTypes(pg::Connection& connection,
                                                             const std::vector<Oid>& oids) {
  return ReadTypes(connection, {}, oids);
}

const Table* Catalog::Find(const TableName& name) const {
  const auto found = tables.find(name);
  return found == tables.end() ? nullptr : &found->second;
}

absl::StatusOr<Catalog> ReadCatalog(pg::Connection& server, const std::vector<TableName>& names,
                                    const std::vector<Oid>& type_oids) {
  Catalog side = {.version = server.server_version(),
                  .has_other_styles = !absl::StartsWith(server.Setting("DateStyle"), "ISO") ||
                                      server.Setting("IntervalStyle") != "postgres"};
  RETURN_IF_ERROR(pg::Overlap(
      {&server}, {[&] { return Store(DescribeTables(server, names), side.tables); },
                  [&] { return Store(ReadTypes(server, names, type_oids), side.types); }}));
  // DDL between the two queries can leave a column's type out.
  std::vector<Oid> missing;
  for (const auto& [name, table] : side.tables) {
    for (const Column& column : table.columns) {
      if (!side.types.contains(column.type_oid)) missing.push_back(column.type_oid);
    }
  }
  if (missing.empty()) return side;
  ASSIGN_OR_RETURN(auto more, DescribeTypes(server, missing));
  side.types.merge(more);
  return side;
}

}  // namespace pgbarge::catalog
