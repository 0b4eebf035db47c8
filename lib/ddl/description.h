// Reads the description of an object (catalog/descriptions.h).
#ifndef PGBARGE_LIB_DDL_DESCRIPTION_H_
#define PGBARGE_LIB_DDL_DESCRIPTION_H_

#include <initializer_list>
#include <string>

#include "lib/capture/json.h"
#include "lib/state/objects.h"

namespace pgbarge::ddl {

using capture::IsSet;
using capture::Json;
using capture::Member;
using capture::OidOf;
using capture::TextOf;

// Notes that only a stored description has.
// The object is not carried, as it is or needs a table that is not selected.
inline constexpr const char* kLeftOut = "is_left_out";
// A change to it was skipped, so the target is not known to match.
inline constexpr const char* kSkipped = "is_skipped";
// It is as the source had it when capture began. The target may have missed DDL from before that.
inline constexpr const char* kPredatesCapture = "predates_capture";
// The target has partitioned this table in its own way, or not at all, so the source's partitions
// are not carried.
inline constexpr const char* kOwnPartitions = "has_own_partitions";
// The target had it before the source did, under another owner. The source's owner gets no more
// rights over it than the target has granted.
inline constexpr const char* kAdopted = "is_adopted";

bool IsKind(const Json& description, std::initializer_list<const char*> kinds);

// Whether the object belongs to a relation or a domain, and so has that one's owner.
inline bool IsPart(const Json& description) { return description.contains("parent"); }

inline bool Differs(const Json& a, const Json& b, const std::string& property) {
  return Member(a, property) != Member(b, property);
}

// Its type and identity, as in "index public.orders_day".
std::string FullName(const Json& description);

// How COMMENT, DROP and most forms of ALTER name it, as in "INDEX public.orders_day".
std::string Reference(const Json& description);

// Its name, quoted.
std::string QuotedName(const Json& description);

// The schema that it is in, or that its parent is in.
std::string SchemaOf(const Json& description);

state::ObjectAddress AddressOf(const Json& description);
state::StoredObject ToStored(const Json& description, bool is_owed = false);

// Returns a stored description without its notes.
Json WithoutNotes(Json description);

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_DESCRIPTION_H_
