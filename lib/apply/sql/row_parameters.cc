#include "lib/apply/sql/row_parameters.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/apply/sql/fragments.h"
#include "lib/base/big_endian.h"
#include "lib/pg/copy_format.h"

namespace pgbarge::apply {
namespace {

using ValueKind = proto::Value::Kind;

constexpr catalog::WireType kBool = {.oid = 16, .array_oid = 1000};
constexpr catalog::WireType kInt4 = {.oid = 23, .array_oid = 1007};

constexpr size_t kMaxParameters = 32767;
// A statement for this many rows is prepared once, and costs little more per row than arrays do.
constexpr size_t kRowsPerList = 32;
// The target works on one statement while the next is being encoded and sent.
constexpr size_t kMaxArrayRows = 4096;

// A resolving step may have to insert an updated row, so it takes what the old row has too.
void ReadNewValues(const Row& row, bool resolving, std::vector<proto::Value>& values) {
  row.NewValues(values);
  if (!resolving || values.empty()) return;
  auto value = values.begin();
  for (const proto::Value old : row.operation->old_row) {
    if (value->kind == ValueKind::kUnchangedToast && old.has_bytes()) *value = old;
    ++value;
  }
}

bool TakesOnlyKeys(Step::Kind kind) {
  return kind == Step::Kind::kDelete || kind == Step::Kind::kVacatedKey;
}

bool TakesOldValues(Step::Kind kind, bool resolving) {
  return resolving || kind == Step::Kind::kUpdate || TakesOnlyKeys(kind);
}

// There are no arrays of arrays, so a table with an array column takes lists of parameters.
size_t RowsPerStatement(const Step& step, size_t rows) {
  const TablePlan& plan = *step.plan();
  const auto fits_array = [](const ColumnPlan& column) { return column.wire.array_oid != 0; };
  if (rows == 1 || (plan.packs_old_values() && TakesOldValues(step.kind, step.resolving))) return 1;
  if (absl::c_all_of(plan.key, fits_array) &&
      (TakesOnlyKeys(step.kind) || absl::c_all_of(plan.columns, fits_array))) {
    return Shape::kArrays;
  }
  const size_t max_rows = kMaxParameters / (2 + plan.key.size() + 2 * plan.columns.size());
  // Each statement may have to scan a table without a unique key.
  if (!plan.key_is_unique && step.rows.front()->first().needs_old_row()) {
    return std::min(rows, max_rows);
  }
  return rows < kRowsPerList ? 1 : std::min(kRowsPerList, max_rows);
}

std::string ArrayHeader(Oid element, size_t size) {
  std::string header;
  // Dimensions, "may hold NULL", element type, length, lower bound.
  for (const size_t word : {size_t{1}, size_t{1}, size_t{element}, size, size_t{1}}) {
    AppendBigEndian(static_cast<uint32_t>(word), header);
  }
  return header;
}

void AppendElement(const proto::Value& value, std::string& array) {
  AppendBigEndian(value.has_bytes() ? static_cast<uint32_t>(value.bytes.size()) : pg::kNullLength,
                  array);
  array.append(value.bytes.data(), value.bytes.size());
}

void AddParameter(const proto::Value& value, pg::Parameters& parameters) {
  value.has_bytes() ? parameters.AddBinary(value.bytes) : parameters.AddNull();
}

}  // namespace

Shape Shape::Of(const Step& step, absl::Span<const Row* const>& rows) {
  Shape shape = {.plan = step.plan(),
                 .kind = step.kind,
                 .resolving = step.resolving,
                 .rekey = step.rekey,
                 .rows = RowsPerStatement(step, rows.size())};
  if (shape.rows != kArrays) rows = rows.first(shape.rows);
  if (!step.is_written_at_once()) rows = rows.subspan(0, kMaxArrayRows);
  if (TakesOnlyKeys(step.kind)) return shape;
  shape.columns.resize(shape.plan->columns.size(), Column::kSent);
  if (step.kind != Step::Kind::kUpdate) return shape;

  std::vector<proto::Value> values;
  for (const Row* row : rows) {
    ReadNewValues(*row, step.resolving, values);
    for (size_t i = 0; i < shape.columns.size(); ++i) {
      if (shape.plan->columns[i].is_constant()) continue;
      const Column here = values[shape.plan->columns[i].position].kind == ValueKind::kUnchangedToast
                              ? Column::kUnchanged
                              : Column::kSent;
      shape.columns[i] = row == rows.front() || shape.columns[i] == here ? here : Column::kEither;
    }
  }
  return shape;
}

bool Shape::is_common() const { return rows == kArrays || rows == 1 || rows == kRowsPerList; }

RowParameters::RowParameters(Shape shape) : shape_(std::move(shape)), fields_(1) {
  using Source = Field::Source;
  const TablePlan& plan = *shape_.plan;
  if (shape_.resolving || plan.tracks_rows()) fields_.push_back({Source::kCommitLsn});
  if (TakesOldValues(shape_.kind, shape_.resolving)) {
    for (const ColumnPlan& column : plan.key) {
      if (!column.is_constant()) fields_.push_back({Source::kOldValue, &column});
    }
  }
  for (size_t i = 0; i < shape_.columns.size(); ++i) {
    if (shape_.columns[i] == Shape::Column::kUnchanged || plan.columns[i].is_constant()) continue;
    fields_.push_back({Source::kNewValue, &plan.columns[i]});
    if (shape_.columns[i] == Shape::Column::kEither) {
      fields_.push_back({Source::kIsUnchanged, &plan.columns[i]});
    }
  }
}

std::string RowParameters::OldValue(const ColumnPlan& column) {
  if (column.is_constant()) return column.constant_sql;
  if (column.packed_field != 0) return absl::StrCat("(v.old).f", column.packed_field);
  return "v." + Field{Field::Source::kOldValue, &column}.Name();
}

std::string RowParameters::NewValue(const ColumnPlan& column) {
  if (column.is_constant()) return column.constant_sql;
  return "v." + Field{Field::Source::kNewValue, &column}.Name();
}

std::string RowParameters::IsUnchanged(const ColumnPlan& column) {
  return "v." + Field{Field::Source::kIsUnchanged, &column}.Name();
}

std::string RowParameters::Field::Name() const {
  switch (source) {
    case Source::kOrdinal:
      return "ordinal";
    case Source::kCommitLsn:
      return "commit_lsn";
    case Source::kOldValue:
      return absl::StrCat("old", column->position);
    case Source::kNewValue:
      return absl::StrCat("new", column->position);
    default:
      return absl::StrCat("unchanged", column->position);
  }
}

catalog::WireType RowParameters::Field::Type() const {
  if (source == Source::kOrdinal) return kInt4;
  if (source == Source::kCommitLsn) return kLsn;
  return source == Source::kIsUnchanged ? kBool : column->wire;
}

bool RowParameters::Field::is_converted() const {
  return column != nullptr && source != Source::kIsUnchanged &&
         column->wire.oid != column->type.base.oid;
}

std::string RowParameters::Field::TypeSql() const {
  if (source == Source::kOrdinal) return "pg_catalog.int4";
  if (source == Source::kCommitLsn) return "pg_catalog.pg_lsn";
  if (source == Source::kIsUnchanged) return "pg_catalog.bool";
  return is_converted() ? "pg_catalog.text" : column->type.base_sql;
}

// A value of another type goes through its text, as with the built-in subscriber. A cast to text
// may spell a value otherwise than its output function does.
std::string RowParameters::AsText(const Field& field, const std::string& value) const {
  if (!field.is_converted() || !shape_.plan->binary) return value;
  return absl::StrFormat("CASE WHEN %1$s IS NOT NULL THEN pg_catalog.concat(%1$s) END", value);
}

std::string RowParameters::FromText(const Field& field, const std::string& value) {
  if (!field.is_converted()) return value;
  const catalog::Type& type = field.column->type;
  // The cast from text to regclass takes neither a number nor "-", which its input function does.
  constexpr Oid kRegclass = 2205;
  return absl::StrCat(value,
                      type.base.oid == kRegclass ? "::pg_catalog.bpchar::" : "::", type.base_sql);
}

std::string RowParameters::WireSql() const {
  size_t parameter = 0;
  const auto placeholder = [&](const Field& /*field*/) { return absl::StrCat("$", ++parameter); };
  std::string wire;
  if (shape_.rows == Shape::kArrays) {
    wire = "SELECT " + Join(fields_, [&](const Field& field) {
             return "pg_catalog.unnest(" + placeholder(field) + ")";
           });
  }
  for (size_t row = 0; row < shape_.rows; ++row) {
    absl::StrAppend(&wire, row == 0 ? "VALUES (" : ", (", Join(fields_, placeholder), ")");
  }
  return absl::StrFormat("(%s) wire (%s)", wire,
                         Join(fields_, [](const Field& field) { return field.Name(); }));
}

std::vector<std::vector<RowParameters::Field>> RowParameters::Records() const {
  std::vector<std::vector<Field>> records(1);
  for (const Field& field : fields_) {
    const size_t record = is_packed() && field.source == Field::Source::kOldValue ? 1 : 0;
    records.resize(std::max(records.size(), record + 1));
    records[record].push_back(field);
  }
  return records;
}

std::string RowParameters::Received(const Field& field) const {
  if (!is_packed()) return AsText(field, field.Name());
  const auto found = absl::c_find_if(fields_, [&](const Field& other) {
    return other.source == field.source && other.column == field.column;
  });
  return AsText(field, absl::StrCat("$", found - fields_.begin() + 1));
}

std::string RowParameters::InputSql() const {
  const auto array = [&](const std::vector<Field>& record) {
    return absl::StrFormat("ARRAY(SELECT ROW(%s)%s)",
                           Join(record, [&](const Field& field) { return Received(field); }),
                           is_packed() ? "" : " FROM " + WireSql());
  };
  return absl::StrCat("ROW(", Join(Records(), array), ")");
}

std::string RowParameters::Sql() const {
  const std::vector<std::vector<Field>> records = Records();
  const bool reads_input = shape_.plan->runs_as_owner;
  const auto value = [&](const Field& field) {
    return FromText(field, reads_input ? field.Name() : Received(field));
  };
  std::string sql = "(SELECT " + Join(records[0], [&](const Field& field) {
                      return value(field) + " AS " + field.Name();
                    });
  if (records.size() > 1) absl::StrAppend(&sql, ", ROW(", Join(records[1], value), ") AS old");
  if (reads_input) {
    const auto definition = [](const Field& field) { return field.Name() + " " + field.TypeSql(); };
    absl::StrAppend(&sql, " FROM coalesce($1) input (record0 pg_catalog.record[]",
                    records.size() > 1 ? ", record1 pg_catalog.record[])" : ")");
    for (size_t i = 0; i < records.size(); ++i) {
      absl::StrAppendFormat(&sql, ", pg_catalog.unnest(record%1$d) wire%1$d (%2$s)", i,
                            Join(records[i], definition));
    }
  } else if (!is_packed()) {
    absl::StrAppend(&sql, " FROM ", WireSql());
  }
  // The planner would otherwise copy the whole record of old values for each use of a field.
  return sql + (is_packed() ? " OFFSET 0)" : ")");
}

std::string RowParameters::CountSql() const {
  return shape_.rows == Shape::kArrays ? "pg_catalog.cardinality($1)" : absl::StrCat(shape_.rows);
}

std::vector<Oid> RowParameters::ParameterTypes() const {
  std::vector<Oid> types;
  for (size_t row = 0; row < std::max<size_t>(shape_.rows, 1); ++row) {
    for (const Field& field : fields_) {
      types.push_back(shape_.rows == Shape::kArrays ? field.Type().array_oid : field.Type().oid);
    }
  }
  return types;
}

void RowParameters::Bind(absl::Span<const Row* const> rows, std::vector<std::string>& storage,
                         pg::Parameters& parameters) const {
  using Source = Field::Source;
  const bool as_arrays = shape_.rows == Shape::kArrays;
  // The arrays come first. Then, for each row or for all in turn, its ordinal and commit LSN.
  storage.assign(as_arrays ? fields_.size() + 1 : rows.size(), {});
  for (size_t i = 0; as_arrays && i < fields_.size(); ++i) {
    storage[i] = ArrayHeader(fields_[i].Type().oid, rows.size());
  }
  parameters.Clear();

  std::vector<proto::Value> old_values;
  std::vector<proto::Value> new_values;
  for (size_t ordinal = 0; ordinal < rows.size(); ++ordinal) {
    const proto::Tuple& key_row = rows[ordinal]->first().key_row();
    old_values.assign(key_row.begin(), key_row.end());
    if (!shape_.columns.empty()) ReadNewValues(*rows[ordinal], shape_.resolving, new_values);
    std::string& numbers = as_arrays ? storage.back() : storage[ordinal];
    numbers.clear();
    AppendBigEndian(static_cast<uint32_t>(ordinal), numbers);
    AppendBigEndian(rows[ordinal]->operation->commit_lsn.value(), numbers);

    const auto value_of = [&](const Field& field) -> proto::Value {
      switch (field.source) {
        case Source::kOrdinal:
          return {ValueKind::kBinary, absl::string_view(numbers).substr(0, sizeof(uint32_t))};
        case Source::kCommitLsn:
          return {ValueKind::kBinary, absl::string_view(numbers).substr(sizeof(uint32_t))};
        case Source::kOldValue:
          return old_values[field.column->position];
        case Source::kNewValue:
          return new_values[field.column->position];
        default:
          const ValueKind kind = new_values[field.column->position].kind;
          return {ValueKind::kBinary, {kind == ValueKind::kUnchangedToast ? "\1" : "", 1}};
      }
    };
    for (size_t i = 0; i < fields_.size(); ++i) {
      const proto::Value value = value_of(fields_[i]);
      as_arrays ? AppendElement(value, storage[i]) : AddParameter(value, parameters);
    }
  }
  for (size_t i = 0; as_arrays && i < fields_.size(); ++i) parameters.AddBinary(storage[i]);
}

}  // namespace pgbarge::apply
