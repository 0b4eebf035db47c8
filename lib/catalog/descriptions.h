// The queries that describe one object of a database as JSON. Capture runs them on the source after
// each command, and apply runs them on the target, so both ends describe an object alike.
//
// Every description has "class", "oid" and "sub" (its address, as in pg_depend), "kind", and "type"
// and "identity" as pg_identify_object() gives them. Most have "name", "schema" or "parent",
// "owner", "comment" and "acl". A key whose value would be null is left out. Descriptions are
// stored, so a key's meaning must not change.
#ifndef PGBARGE_LIB_CATALOG_DESCRIPTIONS_H_
#define PGBARGE_LIB_CATALOG_DESCRIPTIONS_H_

#include <postgres_ext.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"

namespace pgbarge::catalog {

// The OIDs of the system catalogs that other code names.
inline constexpr Oid kPgDefaultAcl = 826;
inline constexpr Oid kPgType = 1247;
inline constexpr Oid kPgClass = 1259;
inline constexpr Oid kPgAttrdef = 2604;
inline constexpr Oid kPgConstraint = 2606;
inline constexpr Oid kPgNamespace = 2615;

// The settings under which descriptions are printed, beside a search path of only pg_catalog.
inline constexpr std::array<std::pair<const char*, const char*>, 8> kDescriptionSettings = {{
    {"DateStyle", "ISO"},
    {"IntervalStyle", "postgres"},
    {"TimeZone", "UTC"},
    {"bytea_output", "hex"},
    {"extra_float_digits", "3"},
    {"lc_monetary", "C"},
    {"quote_all_identifiers", "off"},
    {"standard_conforming_strings", "on"},
}};

// How the objects of one system catalog are described.
struct Describer {
  // Returns the query for the description of the object at `address`, which is a query for a
  // catalog's OID, an object's OID and a column number. It returns no row if there is none.
  std::string Sql(absl::string_view address) const;

  std::string name;
  Oid catalog = 0;  // 0 for all catalogs that have no Describer of their own.
  bool is_for_columns = false;
  // Selects the address of the object that has the schema or parent $1, the name $2 and, for a
  // routine, the argument types $3.
  std::string find_sql;
  std::string properties_sql;
};

// The last one is for the kinds of object that are described only by name.
const std::vector<Describer>& Describers();
const Describer& DescriberOf(Oid catalog, bool is_column);

// Selects the address of every object that users may have created.
std::string AllAddressesSql();

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_DESCRIPTIONS_H_
