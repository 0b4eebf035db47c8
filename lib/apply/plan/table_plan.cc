#include "lib/apply/plan/table_plan.h"

#include "absl/algorithm/container.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/apply/plan/missing_objects.h"
#include "lib/apply/plan/shared_columns.h"
#include "lib/base/status.h"
#include "lib/catalog/owner_code.h"
#include "lib/pg/quote.h"

namespace pgbarge::apply {
namespace {

// Of a table. A query may select 64 more.
constexpr size_t kMaxColumns = 1600;

// The columns of `index`, if all of them are among `identity`; else none.
std::vector<ColumnPlan> KeyThrough(const catalog::Index& index,
                                   const std::vector<ColumnPlan>& identity) {
  std::vector<ColumnPlan> key;
  for (const catalog::Index::Key& indexed : index.keys) {
    const auto column = absl::c_find_if(
        identity, [&](const ColumnPlan& plan) { return plan.target.name == indexed.column; });
    if (column == identity.end()) return {};
    key.push_back(*column);
    key.back().equals_sql = indexed.equals_sql;
  }
  return key;
}

void ChooseKey(std::vector<ColumnPlan> identity, TablePlan& plan) {
  // A unique index allows many NULLs.
  const auto may_be_null = [](const ColumnPlan& column) { return column.may_be_null; };
  for (const catalog::Index& index : plan.target.indexes) {
    plan.key = KeyThrough(index, identity);
    plan.key_is_unique =
        index.unique && !plan.key.empty() && absl::c_none_of(plan.key, may_be_null);
    if (!plan.key_is_unique) continue;
    for (ColumnPlan column : identity) {
      const auto is_it = [&](const ColumnPlan& other) {
        return other.target.name == column.target.name;
      };
      if (!column.is_constant() || absl::c_any_of(plan.key, is_it)) continue;
      column.equals_sql = "OPERATOR(pg_catalog.=)";
      plan.key.push_back(column);
    }
    return;
  }
  // An index that starts with some of the columns can still narrow the search.
  for (const catalog::Index& index : plan.target.indexes) {
    for (const catalog::Index::Key& indexed : index.keys) {
      const auto column = absl::c_find_if(
          identity, [&](const ColumnPlan& known) { return known.target.name == indexed.column; });
      if (column == identity.end()) break;
      column->equals_sql = indexed.equals_sql;
    }
  }
  plan.key = std::move(identity);
}

// Sets the fields of `plan` that follow from its key.
void DescribeKey(const cdc::Table& table, TablePlan& plan) {
  plan.matches_whole_rows = table.identity == proto::ReplicaIdentity::kFull && !plan.key_is_unique;
  plan.is_key.resize(table.columns.size());
  const bool packs = plan.key.size() + plan.columns.size() > kMaxColumns;
  plan.key_end = 0;
  size_t fields = 0;
  for (ColumnPlan& column : plan.key) {
    if (column.is_constant()) continue;
    plan.matches_by_collation |= !plan.key_is_unique && column.target.is_nondeterministic;
    plan.key_end = std::max(plan.key_end, column.position + 1);
    plan.is_key[column.position] = true;
    if (packs) column.packed_field = ++fields;
  }
}

// A generated column must be sent by the source or computed by the target, or else it is lost. And
// the target must not compute a value of its own in place of one that the source was given.
absl::Status CheckGenerated(const cdc::Table& table, const catalog::Table& on_source,
                            const catalog::Table& target, const mapping::TableMapping& mapping) {
  for (const catalog::Column& column : on_source.columns) {
    const catalog::Column* target_column = target.FindColumn(column.name);
    if (target_column == nullptr || target_column->generated == column.generated) continue;
    const bool is_sent = absl::c_any_of(
        table.columns, [&](const cdc::Column& sent) { return sent.name == column.name; });
    // What a column list leaves out may be anything on the target.
    if (is_sent == column.generated || (!is_sent && mapping.HasColumnList(on_source.name)))
      continue;
    const std::string name =
        absl::StrFormat("column \"%s\" of table %s", target_column->name, target.name.ToString());
    if (column.generated) {
      return Refusal(
          name + " is generated on the source, which does not send it, but not on the target",
          "Make it a generated column on the target too, or drop it there.");
    }
    return Refusal(
        name + " is generated on the target, but not on the source",
        absl::StrFormat("Run on the target: ALTER TABLE %s ALTER COLUMN %s DROP EXPRESSION;",
                        target.name.Quoted(), pg::QuoteIdentifier(target_column->name)));
  }
  return absl::OkStatus();
}

// Sets how the target reads binary values of type `sent`. Returns why it cannot, or "".
absl::string_view ChooseBinaryWire(const catalog::Type& sent, const catalog::Catalog& source,
                                   const catalog::Catalog& target, bool runs_as_owner,
                                   ColumnPlan& column) {
  if (sent.binary_form.empty()) return "has a type with no portable binary form";
  if (catalog::HasUnreadableInterval(sent, source.version, target.version)) {
    return "may hold an infinite interval, which the target would take for a finite one";
  }
  if (runs_as_owner && column.type.holds_domain) {
    return "holds a domain, which only the table's owner may check";
  }
  column.wire = column.type.base;
  if (sent.binary_form == column.type.binary_form) return "";
  const auto holds = [&](absl::string_view type) {
    return absl::StrContains(sent.binary_form, pg::QuoteIdentifier(type));
  };
  // Only the source knows the time zone in which it would spell a timestamp. The target would spell
  // the others in the styles that the user's expressions are run under.
  if (sent.built_in.oid == 0 || holds("timestamptz") || holds("bytea") ||
      (target.has_other_styles && (holds("date") || holds("timestamp") || holds("interval")))) {
    return "differs in type";
  }
  column.wire = sent.built_in;
  if (sent.integer_size != 0 && sent.integer_size < column.type.integer_size) {
    column.wider_integer_size = column.type.integer_size;
  }
  return "";
}

}  // namespace

bool RunsAsOwner(const cdc::Table& table, const catalog::Table& target,
                 const mapping::TableMapping& mapping) {
  return catalog::WritingRunsOwnerCode(target, [&](const std::string& name) {
    return absl::c_any_of(table.columns,
                          [&](const cdc::Column& sent) { return sent.name == name; }) ||
           absl::c_any_of(mapping.SharesOf(NameOf(table)),
                          [&](const mapping::Share& share) { return share.column == name; });
  });
}

absl::StatusOr<TablePlan> PlanTable(pg::Connection& source_connection, const cdc::Table& table,
                                    const catalog::Catalog& source, const catalog::Catalog& target,
                                    const Destination& destination, bool binary,
                                    const mapping::TableMapping& mapping) {
  const catalog::TableName& target_name = destination.name;
  if (target.Find(target_name) == nullptr)
    return MissingTable(target_name, destination.known, mapping);
  TablePlan plan = {.target = *target.Find(target_name), .binary = binary};
  if (plan.target.kind == catalog::Table::Kind::kOther) {
    return Refusal(absl::StrFormat("%s on the target is not a table", plan.target.name.ToString()),
                   "pgbarge writes only to ordinary and partitioned tables. Put one in its place.");
  }
  std::vector<std::string> missing;
  for (const cdc::Column& column : table.columns) {
    if (plan.target.FindColumn(column.name) == nullptr) {
      missing.push_back(column.name);
    }
  }
  if (!missing.empty()) {
    return MissingColumns(source_connection, table.oid, missing, plan.target, destination.known,
                          mapping);
  }
  if (const catalog::Table* on_source = source.Find(NameOf(table))) {
    RETURN_IF_ERROR(CheckGenerated(table, *on_source, plan.target, mapping));
    plan.source_has_replica_triggers = on_source->has_replica_triggers;
  }

  plan.runs_as_owner = RunsAsOwner(table, plan.target, mapping);

  const bool is_full = table.identity == proto::ReplicaIdentity::kFull;
  std::vector<ColumnPlan> identity;
  for (size_t position = 0; position < table.columns.size(); ++position) {
    const cdc::Column& column = table.columns[position];
    const catalog::Column& target_column = *plan.target.FindColumn(column.name);
    ColumnPlan column_plan = {.position = position,
                              .target = target_column,
                              .type = target.types.at(target_column.type_oid),
                              .wire = catalog::kText,
                              .may_be_null = is_full && !target_column.not_null};
    plan.is_text.push_back(!binary || source.types.at(column.type_oid).is_sent_as_text);
    const absl::string_view obstacle =
        plan.is_text.back() ? ""
                            : ChooseBinaryWire(source.types.at(column.type_oid), source, target,
                                               plan.runs_as_owner, column_plan);
    if (!obstacle.empty()) {
      return NeedsRetry(Retry::kInText, absl::StrFormat("column \"%s\" of table %s %s", column.name,
                                                        plan.target.name.ToString(), obstacle));
    }
    if (!target_column.generated) plan.columns.push_back(column_plan);
    // Under FULL a generated column adds nothing, and the target may compute it differently.
    if (column.is_key && !(target_column.generated && is_full)) identity.push_back(column_plan);
  }
  const catalog::TableName source_name =
      destination.known != nullptr && !destination.known->name.name.empty()
          ? destination.known->name
          : NameOf(table);
  plan.own_rows = mapping.OwnRowsSql(source_name);
  RETURN_IF_ERROR(
      AddSharedColumns(mapping.SharesOf(source_name), table, source, target, plan, identity));
  ChooseKey(std::move(identity), plan);
  DescribeKey(table, plan);
  return plan;
}

// COPY takes an empty column list to mean all columns, does not tell where it put the rows, and
// cannot run inside a function.
bool TablePlan::takes_copy() const {
  return !columns.empty() && !tracks_rows() && !runs_as_owner &&
         absl::c_all_of(columns,
                        [](const ColumnPlan& column) {
                          return !column.is_constant() || column.constant_bytes;
                        }) &&
         (!binary || absl::c_all_of(columns, [](const ColumnPlan& column) {
           return column.wire.oid == column.type.base.oid || column.wider_integer_size != 0;
         }));
}

bool TablePlan::fits_arrays() const {
  const auto fits = [](const ColumnPlan& column) { return column.wire.array_oid != 0; };
  return !packs_old_values() && absl::c_all_of(key, fits) && absl::c_all_of(columns, fits);
}

void SetConstraints(catalog::Constraints constraints, TablePlan& plan) {
  plan.constraints = std::move(constraints);
  std::map<std::string, size_t> positions;
  for (const ColumnPlan& column : plan.columns) positions[column.target.name] = column.position;
  plan.is_constrained.resize(plan.is_key.size());
  for (const catalog::Constraint& constraint : plan.constraints.immediate) {
    for (const std::string& name : constraint.columns) {
      const auto found = positions.find(name);
      if (found == positions.end()) {
        plan.constrains_other_columns = true;
      } else if (found->second < plan.is_constrained.size()) {
        plan.is_constrained[found->second] = true;
      }
    }
  }
  plan.fills_volatile_defaults =
      absl::c_any_of(plan.constraints.volatile_defaults,
                     [&](const std::string& name) { return !positions.contains(name); });
}

}  // namespace pgbarge::apply
