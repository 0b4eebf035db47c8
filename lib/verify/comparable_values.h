// Builds the SQL that brings a column's source and target values into one form for hashing, also
// where their types differ.
#ifndef PGBARGE_LIB_VERIFY_COMPARABLE_VALUES_H_
#define PGBARGE_LIB_VERIFY_COMPARABLE_VALUES_H_

#include <optional>
#include <string>

#include "lib/verify/hash.h"
#include "lib/verify/sides.h"
#include "lib/verify/table_info.h"

namespace pgbarge::verify {

// An SQL expression and its type.
struct Value {
  std::string sql;
  ValueType type;
};

// Returns an expression for each side. The two are equal if the target's value is what replication
// makes of the source's, and the conversion lost nothing. Replication converts between types
// through text.
Both<HashInput> MakeHashInputs(const Both<Value>& values, const Both<TableInfo>& infos);

// Returns the side whose time zone both must use to compare `values`, if it matters. That is the
// side that alone has a timestamptz, since its time zone was used to print or parse the value.
std::optional<size_t> SideOfTimeZone(const Both<Value>& values);

// Returns an expression for the text that the type's output function gives. A cast to text can
// differ from that.
std::string OutputSql(const Value& value);

}  // namespace pgbarge::verify

#endif  // PGBARGE_LIB_VERIFY_COMPARABLE_VALUES_H_
