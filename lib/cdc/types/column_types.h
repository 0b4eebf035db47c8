// Fills in what pgoutput does not say about a column's type.
#ifndef PGBARGE_LIB_CDC_TYPES_COLUMN_TYPES_H_
#define PGBARGE_LIB_CDC_TYPES_COLUMN_TYPES_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "lib/cdc/table.h"
#include "lib/pg/connection.h"

namespace pgbarge::cdc {

// Knows the built-in types, and remembers those that it has asked about. For one thread at a time.
class ColumnTypes {
 public:
  // Sets `type` and `is_array` of the columns that have a built-in type.
  static void DescribeBuiltIn(Table& table);
  // Describes all columns of `table`. It queries the source's current catalog for types that
  // it has not seen, and for a primary key that is not the replica identity.
  absl::Status Describe(pg::Connection& source, Table& table);
  // Records a Type message of pgoutput. Describe() falls back on it if the type has been dropped
  // since.
  void RecordTypeMessage(const proto::Type& type);

 private:
  struct Description {
    ValueType type = ValueType::kOther;
    bool is_array = false;
    std::string name;
  };

  absl::flat_hash_map<std::pair<uint32_t, int32_t>, Description> known_;  // By OID and modifier.
  absl::flat_hash_map<uint32_t, Description> from_type_messages_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_TYPES_COLUMN_TYPES_H_
