#include "lib/apply/plan/shared_columns.h"

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "lib/base/big_endian.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::apply {
namespace {

// Returns the value's one form in the type, if that is an integer type, text or uuid.
std::optional<std::string> Encode(const mapping::Share& share, const catalog::Type& type,
                                  bool binary) {
  if (type.binary_form == "\"text\"") return share.value;
  if (type.binary_form == "\"uuid\"" && share.type == "uuid") {
    return binary ? absl::HexStringToBytes(absl::StrReplaceAll(share.value, {{"-", ""}}))
                  : share.value;
  }
  int64_t number = 0;
  if (type.integer_size == 0 || !absl::SimpleAtoi(share.value, &number)) return std::nullopt;
  const int64_t beyond = number >> (8 * type.integer_size - 1);
  if (beyond != 0 && beyond != -1) return std::nullopt;
  const auto bytes = ToBigEndian(static_cast<uint64_t>(number));
  return binary ? std::string(bytes.end() - type.integer_size, bytes.end()) : absl::StrCat(number);
}

}  // namespace

absl::Status AddSharedColumns(const std::vector<mapping::Share>& shares, const cdc::Table& table,
                              const catalog::Catalog& source, const catalog::Catalog& target,
                              TablePlan& plan, std::vector<ColumnPlan>& identity) {
  for (const mapping::Share& share : shares) {
    const catalog::Column* column = plan.target.FindColumn(share.column);
    if (column == nullptr) {
      return Refusal(
          absl::StrFormat("table %s on the target has no column \"%s\" for --shared-by",
                          plan.target.name.ToString(), share.column),
          absl::StrFormat("Run on the target: ALTER TABLE %s ADD COLUMN %s %s; Then give the rows "
                          "that it has their "
                          "values, and add the column to its keys.",
                          plan.target.root_sql, pg::QuoteIdentifier(share.column), share.type));
    }
    const catalog::Type& type = target.types.at(column->type_oid);
    const ColumnPlan constant = {
        .position = SIZE_MAX,
        .target = *column,
        .type = type,
        .wire = type.base,
        .may_be_null = false,
        .constant_sql = absl::StrCat(pg::QuoteLiteral(share.value), "::", type.base_sql),
        .constant_bytes = Encode(share, type, plan.binary)};
    const auto sent = absl::c_find_if(
        table.columns, [&](const cdc::Column& other) { return other.name == share.column; });
    if (sent != table.columns.end()) {
      const size_t position = sent - table.columns.begin();
      if (const auto bytes =
              Encode(share, source.types.at(sent->type_oid), !plan.is_text[position]))
        plan.own_values.emplace_back(position, *bytes);
    } else if (!column->generated) {
      plan.columns.push_back(constant);
    }
    if (!identity.empty() && (sent == table.columns.end() || !sent->is_key))
      identity.push_back(constant);
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::apply
