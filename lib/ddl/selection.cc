#include "lib/ddl/selection.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "lib/base/status.h"
#include "lib/catalog/descriptions.h"
#include "lib/pg/quote.h"

namespace pgbarge::ddl {
namespace {

// The addresses of the relations and routines without which the object cannot exist.
std::vector<state::ObjectAddress> NeedsOf(const Json& object) {
  std::vector<state::ObjectAddress> needs;
  for (const Json& needed : Member(object, "needs")) needs.push_back({needed[0], needed[1]});
  if (object.contains("table")) needs.push_back({catalog::kPgClass, OidOf(object, "table")});
  if (IsSet(object, "is_of_identity")) {
    needs.push_back({catalog::kPgClass, OidOf(object, "owning_table")});
  }
  return needs;
}

absl::Status LoadReferences(const capture::Record& record, Baseline& baseline) {
  std::vector<state::ObjectAddress> addresses;
  std::set<std::string> names;
  for (const Json& object : record.objects) {
    addresses.push_back(AddressOf(object));
    addresses.push_back({catalog::kPgClass, OidOf(object, "owning_table")});
    absl::c_copy(NeedsOf(object), std::back_inserter(addresses));
    names.insert({FullName(object), "schema " + SchemaOf(object),
                  "schema " + pg::QuoteIdentifier(SchemaOf(object))});
  }
  for (const capture::TableNews& table : record.tables) {
    addresses.push_back({catalog::kPgClass, table.oid});
    addresses.push_back({catalog::kPgClass, table.sent_as});
    for (const Oid ancestor : table.ancestors) addresses.push_back({catalog::kPgClass, ancestor});
  }
  absl::c_sort(addresses);
  addresses.erase(std::unique(addresses.begin(), addresses.end()), addresses.end());
  return baseline.Load(addresses, {names.begin(), names.end()});
}

// REINDEX CONCURRENTLY gives an index another OID without a record. If it is then renamed, it is
// the one whose name the source no longer has.
absl::StatusOr<Json> FindRebuiltIndex(const capture::Record& record, const Json& index,
                                      TargetSchema& schema, Baseline& baseline) {
  const auto table = absl::c_find_if(record.tables, [&](const capture::TableNews& news) {
    return news.oid == OidOf(index, "table");
  });
  if (table == record.tables.end()) return Json();
  ASSIGN_OR_RETURN(
      const pg::Result others,
      schema.connection().Query(R"(
      SELECT 'index ' || identity FROM pg_index, pg_identify_object(1259, indexrelid, 0)
      WHERE indrelid = to_regclass($1)
        AND (SELECT relname FROM pg_class WHERE oid = indexrelid) <> ALL ($2))",
                                {TextOf(index, "parent"), pg::ArrayLiteral(table->indexes)}));
  const std::set<std::string> names = others.Texts();
  RETURN_IF_ERROR(baseline.Load({}, {names.begin(), names.end()}));
  for (const std::string& name : names) {
    if (!baseline.Named(name).is_null()) return baseline.Named(name);
  }
  return Json();
}

// Returns the stored description of the object, or null.
absl::StatusOr<Json> FindStored(const capture::Record& record, const Json& object,
                                TargetSchema& schema, Baseline& baseline) {
  Json before = baseline.At(AddressOf(object));
  // Another type for a column gives its indexes and constraints other OIDs.
  if (before.is_null() && IsKind(object, {"index", "constraint", "statistics"}) &&
      !absl::StartsWith(record.tag, "CREATE")) {
    before = baseline.Named(FullName(object));
  }
  if (before.is_null() && IsKind(object, {"index"}) && absl::StartsWith(record.tag, "ALTER")) {
    ASSIGN_OR_RETURN(before, FindRebuiltIndex(record, object, schema, baseline));
  }
  return before;
}

bool IsHidden(const capture::Record& record, const state::ObjectAddress& address) {
  return absl::c_linear_search(
      record.hidden, std::array{address.catalog, address.oid, static_cast<Oid>(address.sub)});
}

// Returns a result that has only its tables.
Selected SelectTables(const capture::Record& record, const state::Tables& known,
                      const Baseline& baseline) {
  const auto is_stored = [&](Oid table) {
    const Json& stored = baseline.At({catalog::kPgClass, table});
    return !stored.is_null() && !IsSet(stored, kLeftOut);
  };
  Selected selected;
  // pgbarge itself asks for such a record, of a table that it has not replicated so far.
  const bool is_announced = record.tag == "ALTER PUBLICATION";
  for (const capture::TableNews& table : record.tables) {
    if (table.sent_as != table.oid &&
        IsSet(baseline.At({catalog::kPgClass, table.sent_as}), kOwnPartitions))
      continue;
    if (is_stored(table.oid) || known.contains(table.oid)) selected.tables.insert(table.oid);
    if (!table.is_whole || !table.is_selected) continue;
    std::vector<Oid> family = table.ancestors;
    family.push_back(table.oid);
    for (const Oid oid : family) {
      selected.tables.insert(oid);
      if (!is_stored(oid) || (is_announced && !known.contains(table.sent_as))) {
        selected.new_tables.insert(oid);
      }
    }
  }
  return selected;
}

}  // namespace

absl::StatusOr<Selected> SelectObjects(const capture::Record& record, const state::Tables& known,
                                       TargetSchema& schema, Baseline& baseline) {
  RETURN_IF_ERROR(LoadReferences(record, baseline));
  Selected selected = SelectTables(record, known, baseline);

  std::set<state::ObjectAddress> left_out;
  for (const capture::TableNews& table : record.tables) {
    if (!selected.tables.contains(table.oid)) left_out.insert({catalog::kPgClass, table.oid});
  }
  const auto is_left_out = [&](const state::ObjectAddress& address) {
    return left_out.contains(address) ||
           (IsSet(baseline.At(address), kLeftOut) && !selected.tables.contains(address.oid));
  };
  const bool only_alters =
      record.tag == "COMMENT" || record.tag == "GRANT" || record.tag == "REVOKE";
  for (Json object : record.objects) {
    const state::ObjectAddress address = AddressOf(object);
    ASSIGN_OR_RETURN(Json before, FindStored(record, object, schema, baseline));
    const bool was_left_out = IsSet(before, kLeftOut);
    const bool is_of_new_table = absl::c_any_of(
        std::array{"oid", "table", "owning_table"},
        [&](const char* key) { return selected.new_tables.contains(OidOf(object, key)); });
    if (was_left_out || is_of_new_table) before = Json();
    if (before.is_null() && only_alters && !was_left_out) continue;
    const bool is_table = IsKind(object, {"table"});
    if (is_table ? !selected.tables.contains(address.oid)
                 : IsHidden(record, address) ||
                       (before.is_null() &&
                        (only_alters || absl::c_any_of(NeedsOf(object), is_left_out)))) {
      if (address.sub == 0) left_out.insert(address);
      object[kLeftOut] = true;
      selected.left_out.push_back(std::move(object));
      continue;
    }
    if (is_left_out({catalog::kPgClass, OidOf(object, "owning_table")})) object.erase("owned_by");
    selected.changes.push_back({.before = std::move(before),
                                .after = std::move(object),
                                .is_of_new_table = is_of_new_table});
  }
  return selected;
}

}  // namespace pgbarge::ddl
