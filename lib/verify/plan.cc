#include "lib/verify/plan.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"
#include "lib/source/snapshot.h"
#include "lib/verify/comparable_values.h"
#include "lib/verify/hash.h"

namespace pgbarge::verify {
namespace {

constexpr size_t kMaxLabelColumns = 100;
// More parts than jobs, so that the jobs end at about the same time.
constexpr uint64_t kPartsPerJob = 4;

absl::StatusOr<const catalog::Table*> FindTable(const catalog::TableName& name,
                                                const Both<TableInfo>& infos, size_t side) {
  const auto found = infos[side].tables.find(name);
  if (found == infos[side].tables.end()) {
    return Refusal(
        absl::StrFormat("table %s does not exist on the %s", name.ToString(), SideName(side)),
        "Create the table, or leave it out.");
  }
  const catalog::Table& table = found->second;
  if (table.kind == catalog::Table::Kind::kOther ||
      infos[side].storage.at(table.oid).has_foreign_leaf) {
    return Refusal(absl::StrFormat("%s on the %s is not a table, or has a foreign partition",
                                   name.ToString(), SideName(side)),
                   "Replace it with a table that stores its rows, or leave it out.");
  }
  return &table;
}

// A column that is compared: its name on the source, and its value on each side.
struct ComparedColumn {
  std::string name;
  Both<Value> values;
};
using ComparedColumns = std::vector<ComparedColumn>;

Value ValueOf(const catalog::Column& column, const TableInfo& info) {
  return {"t." + pg::QuoteIdentifier(column.name),
          info.TypeOf(column.type_oid, column.type_modifier)};
}

absl::StatusOr<ComparedColumns> ChooseColumns(const source::PublishedTable& published,
                                              const catalog::Table& source,
                                              const catalog::Table& target,
                                              const Both<TableInfo>& infos) {
  ComparedColumns columns;
  for (const catalog::Column& column : source.columns) {
    const catalog::Column* target_column = target.FindColumn(column.name);
    // Both ends compute a generated column, though it is in no list.
    const bool is_computed =
        column.generated && target_column != nullptr && target_column->generated;
    if (published.has_column_list && !published.columns.contains(column.name) && !is_computed)
      continue;
    if (target_column != nullptr) {
      columns.push_back(
          {column.name,
           {ValueOf(column, infos[kSource]), ValueOf(*target_column, infos[kTarget])}});
    } else if (!column.generated) {
      return Refusal(absl::StrFormat(R"(column "%s" of table %s does not exist on the target)",
                                     column.name, target.name.ToString()),
                     "Add the column to the target table.");
    }
  }
  return columns;
}

// The first unique key whose columns are all compared and NOT NULL, or no columns.
ComparedColumns ChooseKey(const catalog::Table& table, const Storage& storage,
                          const ComparedColumns& compared) {
  for (const std::vector<std::string>& names : storage.unique_keys) {
    ComparedColumns key;
    for (const std::string& name : names) {
      const auto column =
          absl::c_find_if(compared, [&](const auto& other) { return other.name == name; });
      if (column != compared.end() && table.FindColumn(name)->not_null) key.push_back(*column);
    }
    if (key.size() == names.size()) return key;
  }
  return {};
}

HashMethod ChooseHashMethod(const Both<TableInfo>& infos, const CompareOptions& options) {
  const auto& [source, target] = infos;
  HashMethod method = {.native =
                           !options.always_sha256 && source.hash_sample == target.hash_sample};
  if (source.server_encoding == target.server_encoding) return method;
  // Another client encoding may lack a character that one side has. But what the bytes in SQL_ASCII
  // mean, only the client encoding says.
  const bool use_client =
      source.client_encoding == "UTF8" || source.client_encoding == "SQL_ASCII" ||
      source.server_encoding == "SQL_ASCII" || target.server_encoding == "SQL_ASCII";
  method.recoding = use_client ? HashMethod::Recoding::kToClient : HashMethod::Recoding::kToUtf8;
  return method;
}

// Ranges of pages. On a partitioned table, each takes those pages of every partition.
std::vector<std::string> Divide(const Storage& storage, const CompareOptions& options) {
  const uint64_t count = std::min({storage.pages / options.pages_per_job,
                                   storage.longest_leaf_pages, kPartsPerJob * options.jobs});
  if (count <= 1 || options.jobs == 1 || !storage.can_read_ctid) return {"true"};
  const auto start = [&](uint64_t part) { return storage.longest_leaf_pages * part / count; };
  std::vector<std::string> parts(count);
  for (uint64_t part = 0; part < count; ++part) {
    parts[part] = absl::StrFormat("t.ctid >= '(%d,0)'", start(part));
    if (part + 1 == count) break;
    absl::StrAppendFormat(&parts[part], " AND t.ctid < '(%d,0)'", start(part + 1));
  }
  return parts;
}

// A condition that always holds, and has the server sleep about a hundred times a second. It ends
// with AND.
std::string ThrottleSql(const CompareOptions& options) {
  if (options.rows_per_second == 0) return "";
  const double rate = static_cast<double>(options.rows_per_second) / options.jobs;
  const double chance = std::min(1.0, 100 / rate);
  return absl::StrFormat("(random() >= %g OR pg_sleep(%g) IS NOT NULL) AND ", chance,
                         1 / (rate * chance));
}

Both<std::string> HashesOf(const ComparedColumns& columns, const Both<TableInfo>& infos,
                           const HashMethod& method) {
  Both<std::vector<HashInput>> inputs;
  for (const ComparedColumn& column : columns) {
    const Both<HashInput> pair = MakeHashInputs(column.values, infos);
    for (const size_t side : {kSource, kTarget}) inputs[side].push_back(pair[side]);
  }
  return {HashSql(inputs[kSource], method), HashSql(inputs[kTarget], method)};
}

std::vector<std::string> LabelOf(const ComparedColumns& columns, size_t side) {
  std::vector<std::string> label(std::min(columns.size(), kMaxLabelColumns));
  for (size_t i = 0; i < label.size(); ++i) {
    Value value = columns[i].values[side];
    // The text of a whole bytea may be too large for the server.
    if (value.type.name == "bytea") value.sql = absl::StrCat("substr(", value.sql, ", 1, 4096)");
    label[i] = OutputSql(value);
  }
  return label;
}

}  // namespace

absl::StatusOr<Plan> MakePlan(const source::PublishedTable& table, const Both<TableInfo>& infos,
                              const CompareOptions& options) {
  ASSIGN_OR_RETURN(const catalog::Table* source, FindTable(table.name, infos, kSource));
  ASSIGN_OR_RETURN(const catalog::Table* target,
                   FindTable(options.mapping.TargetTable(table.name), infos, kTarget));
  ASSIGN_OR_RETURN(const ComparedColumns columns, ChooseColumns(table, *source, *target, infos));
  const ComparedColumns key = ChooseKey(*source, infos[kSource].storage.at(source->oid), columns);
  const ComparedColumns& naming = key.empty() ? columns : key;
  const HashMethod method = ChooseHashMethod(infos, options);
  const Both<std::string> row_hashes = HashesOf(columns, infos, method);
  const Both<std::string> key_hashes = HashesOf(naming, infos, method);
  std::string time_zone;
  for (const ComparedColumn& column : columns) {
    const std::optional<size_t> side = SideOfTimeZone(column.values);
    if (side.has_value()) time_zone = infos[*side].time_zone;
  }
  const auto scan = [&](size_t side, const catalog::Table* scanned, const std::string& filter) {
    return Scan{.table = scanned,
                .rows = absl::StrFormat("FROM %s t WHERE %s(%s)", source::RowsSql(*scanned),
                                        ThrottleSql(options), filter.empty() ? "true" : filter),
                .parts = Divide(infos[side].storage.at(scanned->oid), options),
                .row_hash = row_hashes[side],
                .key_hash = key_hashes[side],
                .label = LabelOf(naming, side),
                .time_zone = time_zone};
  };
  return Plan{.key = Collect(key, &ComparedColumn::name),
              .scans = {scan(kSource, source, table.row_filter),
                        scan(kTarget, target, options.mapping.OwnRowsSql(table.name))}};
}

}  // namespace pgbarge::verify
