#include "lib/apply/plan/shares.h"

#include "absl/algorithm/container.h"
#include "lib/base/big_endian.h"
#include "lib/base/checksum.h"

namespace pgbarge::apply {
namespace {

enum class Hashed { kNo, kAsInteger, kAsUuid, kAsText };

Hashed HowHashed(Oid type) {
  constexpr Oid kInt8 = 20;
  constexpr Oid kInt2 = 21;
  constexpr Oid kInt4Type = 23;
  constexpr Oid kVarchar = 1043;
  constexpr Oid kUuid = 2950;
  if (type == kInt8 || type == kInt2 || type == kInt4Type) return Hashed::kAsInteger;
  if (type == catalog::kText.oid || type == kVarchar) return Hashed::kAsText;
  return type == kUuid ? Hashed::kAsUuid : Hashed::kNo;
}

// Whether the target's key has the column at `position`, and takes no two of its values for equal.
bool KeyTellsApart(const TablePlan& plan, size_t position, Hashed hashed) {
  return absl::c_any_of(plan.key, [&](const ColumnPlan& column) {
    return column.position == position && HowHashed(column.type.base.oid) == hashed &&
           column.equals_sql == "OPERATOR(pg_catalog.=)" &&
           (column.target.collation.empty() || column.target.collation == "\"C\"");
  });
}

uint32_t HashKey(const cdc::Row& key) {
  uint32_t hash = Checksum("");
  for (const cdc::Value& value : key) {
    const Hashed hashed = HowHashed(value.column()->type_oid);
    if (hashed == Hashed::kAsInteger) {
      const auto bytes = ToBigEndian(static_cast<uint64_t>(value.AsInt().value_or(0)));
      hash = Checksum({bytes.data(), bytes.size()}, hash);
    } else if (hashed == Hashed::kAsUuid) {
      const auto bytes = value.AsUuid().value_or(std::array<uint8_t, 16>());
      hash = Checksum({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, hash);
    } else if (hashed == Hashed::kAsText) {
      hash = Checksum(value.bytes(), hash);
    }
  }
  // The low bits of FNV-1a depend only on the low bits of each byte, so they are mixed upwards.
  return (hash * 2654435761U) >> 16;
}

}  // namespace

bool CanSplit(const cdc::Table& table, const TablePlan& plan) {
  // The writers of a split table would not see each other's rows in a check of deferrable
  // constraints, would draw defaults in another order, and would each lock it to lift row security.
  if (table.identity == proto::ReplicaIdentity::kFull || !plan.key_is_unique ||
      plan.tracks_rows() || plan.constrains_other_columns || plan.fills_volatile_defaults ||
      (plan.runs_as_owner && plan.target.owner.is_under_row_security)) {
    return false;
  }
  bool has_hashed_column = false;
  for (size_t position = 0; position < table.columns.size(); ++position) {
    const Hashed hashed = HowHashed(table.columns[position].type_oid);
    if (!table.columns[position].is_key || hashed == Hashed::kNo) continue;
    if (!KeyTellsApart(plan, position, hashed)) return false;
    has_hashed_column = true;
  }
  return has_hashed_column;
}

std::vector<state::Share> Divide(std::vector<TableLoad> tables, size_t writers) {
  std::vector<state::Share> shares;
  for (size_t writer = 0; writer < writers; ++writer) {
    shares.push_back({.writer = writer, .writers = writers});
  }
  uint64_t total = 0;
  for (const TableLoad& table : tables) total += table.bytes;
  absl::c_sort(tables, [](const TableLoad& a, const TableLoad& b) {
    return std::pair(a.bytes, a.table) > std::pair(b.bytes, b.table);
  });
  std::vector<uint64_t> loads(writers);
  for (const TableLoad& table : tables) {
    if (table.can_split && table.bytes * 4 * writers >= total) {
      for (state::Share& share : shares) share.split_tables.insert(table.table);
      continue;
    }
    const auto least = absl::c_min_element(loads);
    *least += table.bytes;
    shares[least - loads.begin()].whole_tables.insert(table.table);
  }
  return shares;
}

bool IsInShare(const cdc::Change& change, const state::Share& share) {
  if (change.table == nullptr) return false;
  return share.split_tables.contains(change.table->oid)
             ? HashKey(change.key()) % share.writers == share.writer
             : share.whole_tables.contains(change.table->oid);
}

}  // namespace pgbarge::apply
