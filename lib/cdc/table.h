// A source table's definition, as it comes with its changes.
#ifndef PGBARGE_LIB_CDC_TABLE_H_
#define PGBARGE_LIB_CDC_TABLE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "proto_decode/pgoutput.h"

namespace pgbarge::cdc {

// Which accessor of Value reads a column. A domain counts as the type under it.
enum class ValueType : char {
  kOther,
  kBool,
  kInt,  // smallint, integer and bigint
  kOid,
  kFloat,   // real
  kDouble,  // double precision
  kNumeric,
  kText,  // text, varchar, char(n), name and enums
  kBytes,
  kUuid,
  kJson,
  kJsonb,
  kDate,
  kTimeOfDay,  // time without time zone
  kTimestamp,
  kTimestampTz,
};

struct Column {
  bool operator==(const Column&) const = default;

  std::string name;
  uint32_t type_oid = 0;  // As numbered on the source.
  int32_t type_modifier = -1;
  bool is_key = false;  // Part of the replica identity. Under FULL, every column is.

  // Stream() asks the source about no type: there a domain or an enum is kOther, and `type_name`
  // is empty.
  ValueType type = ValueType::kOther;  // For an array, that of its elements.
  bool is_array = false;               // Never with kOther.
  std::string type_name;               // As psql shows it: "numeric(10,2)", "text[]".
  // Under a replica identity other than DEFAULT, this is as the source's catalog has it when the
  // change is read. Stream() leaves it false.
  bool is_primary_key = false;
};

// A source table as it was when a change was made, with only its published columns.
//
// Within one call of Consume() or Stream(), equal definitions have the same address, which stays
// valid until the call returns. So a new address means a new or altered table.
struct Table {
  bool operator==(const Table&) const = default;

  uint32_t oid = 0;
  std::string schema;
  std::string name;
  proto::ReplicaIdentity identity = proto::ReplicaIdentity::kDefault;
  std::vector<Column> columns;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_TABLE_H_
