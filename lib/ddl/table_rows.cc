#include "lib/ddl/table_rows.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/apply/plan/missing_objects.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/catalog/owner_code.h"
#include "lib/catalog/table_signature.h"
#include "lib/pg/quote.h"
#include "lib/state/replication.h"
#include "lib/tablesync/copy.h"
#include "lib/tablesync/load.h"

namespace pgbarge::ddl {
namespace {

// Whether the record brings all the table's rows.
bool AreAtHand(const capture::TableNews& news) {
  return news.is_empty || (news.is_inline && !news.is_filtered);
}

}  // namespace

bool TableRows::IsUnsettled(const state::TableRecord& table) const {
  return table.pending || table.snapshot > context_.commit_lsn;
}

bool TableRows::IsUnsettled(Oid table) const {
  if (const state::TableRecord* known = context_.known.Find(table)) return IsUnsettled(*known);
  return absl::c_any_of(context_.known.all(),
                        [&](const auto& entry) { return IsUnsettled(entry.second); });
}

void TableRows::MarkPending(Oid table, bool replaces) {
  context_.known.Update(table, [&](state::TableRecord& record) {
    record.pending = true;
    record.replaces |= replaces;
    record.stale = false;
    record.snapshot = Lsn();
  });
}

void TableRows::MarkStale(Oid table) {
  if (context_.known.Find(table) == nullptr) return;
  context_.known.Update(table, [](state::TableRecord& record) { record.stale = !record.pending; });
}

absl::Status TableRows::Prepare(const std::vector<ObjectChange>& changes) {
  std::map<Oid, Columns> columns;
  for (const ObjectChange& change : changes) {
    if (IsSet(change.before, "is_unlogged") && !IsSet(change.after, "is_unlogged")) {
      logged_again_.insert(OidOf(change.after, "oid"));
    }
    if (!IsKind(change.after, {"column"})) continue;
    Columns& of_table = columns[OidOf(change.after, "table")];
    of_table.names.push_back(TextOf(change.after, "name"));
    const bool is_new = change.before.is_null();
    const bool adds_values =
        is_new && !change.after.contains("generated") &&
        (change.after.contains("default") || change.after.contains("identity_kind"));
    of_table.adds_values |= adds_values;
    // A new column that neither end has filled is null on both.
    const bool has_values = !is_new || adds_values || change.after.contains("missing_value") ||
                            change.current.contains("default") ||
                            change.current.contains("missing_value");
    of_table.were_there |= change.was_there && has_values &&
                           Differs(change.before, change.after, "data_type") &&
                           !Differs(change.current, change.wanted, "data_type");
  }
  std::vector<const capture::TableNews*> tables;
  for (const capture::TableNews& news : record_.tables) {
    if (selected_.tables.contains(news.oid)) {
      tables.push_back(&news);
    } else if (news.sent_as != 0 && !(news.is_whole && news.is_empty)) {
      // The target lacks this partition, and so cannot repeat what the command has done to its
      // rows.
      MarkStale(news.sent_as);
    }
  }
  if (tables.empty()) return absl::OkStatus();
  // Describing a partitioned table reads all its partitions, so only the others are.
  std::vector<catalog::TableName> names;
  for (const capture::TableNews* news : tables) {
    if (!news->is_partitioned) names.push_back(news->target_name);
  }
  pg::Connection& target = context_.schema.connection();
  ASSIGN_OR_RETURN(on_target_, catalog::DescribeTables(target, names));
  for (const capture::TableNews* news : tables) {
    const auto table = on_target_.find(news->target_name);
    RETURN_IF_ERROR(
        Decide(*news, columns[news->oid], table == on_target_.end() ? nullptr : &table->second));
  }
  return absl::OkStatus();
}

absl::Status TableRows::Decide(const capture::TableNews& news, const Columns& columns,
                               const catalog::Table* table) {
  KnownTables& known = context_.known;
  const Oid holder = news.sent_as;
  // A table can be unlogged, leave the publication with its parent, or be sent as its root.
  const state::TableRecord* own = known.Find(news.oid);
  const bool was_sent_alone = own != nullptr;
  if (own != nullptr && holder != news.oid) {
    if (holder != 0 && (own->stale || IsUnsettled(*own))) MarkPending(holder);
    known.Erase(news.oid);
  }
  const bool is_new = holder == news.oid && own == nullptr;
  if (is_new) {
    known.Update(holder, [&](state::TableRecord& record) {
      record.created = table == nullptr && !news.is_partitioned;
    });
  }
  // The root of such a table is announced later, if it is new to this replication.
  const state::TableRecord* holding = known.Find(holder);
  if (news.is_partitioned) {
    if (is_new && !news.is_empty) MarkPending(holder, /*replaces=*/false);
    return absl::OkStatus();
  }
  if (holding != nullptr && !is_new && table == nullptr && holder == news.oid) {
    return Refusal(
        absl::StrFormat("table %s does not exist on the target", news.target_name.ToString()),
        "If it has another name there, give it this one for as long as the source has.");
  }
  if (columns.were_there && !is_new) MarkStale(holder);

  const bool needs_rows =
      holding != nullptr && (is_new || news.is_filled || news.has_joined ||
                             (holder != news.oid && news.is_whole && !was_sent_alone));
  if (needs_rows) {
    if (table != nullptr) return Fill(news, columns, *table, /*was_known=*/!is_new);
    Await(news);
    return absl::OkStatus();
  }
  return table == nullptr ? absl::OkStatus() : Keep(news, columns, *table);
}

// For a table that the target has yet to create.
void TableRows::Await(const capture::TableNews& news) {
  emptied_.insert(news.oid);
  if (news.is_inline && !news.is_filtered) {
    awaited_[news.oid] = &news;
  } else if (!news.is_empty) {
    MarkPending(news.sent_as);
  }
}

// For a table whose rows the command has left alone.
absl::Status TableRows::Keep(const capture::TableNews& news, const Columns& columns,
                             const catalog::Table& table) {
  const state::TableRecord* holding = context_.known.Find(news.sent_as);
  if (holding != nullptr && !holding->stale && !IsUnsettled(*holding)) return absl::OkStatus();
  has_doubtful_rows_ = true;
  // Capture could not publish the table just then. Its later copy needs it empty.
  const bool is_announced_later =
      holding == nullptr && news.is_selected && logged_again_.contains(news.oid);
  if (!context_.empties_doubtful && !is_announced_later) return absl::OkStatus();
  RETURN_IF_ERROR(CheckMayEmpty(news, table, columns));
  if (holding != nullptr) MarkPending(news.sent_as);
  return Empty(news, table);
}

absl::Status TableRows::Fill(const capture::TableNews& news, const Columns& columns,
                             const catalog::Table& table, bool was_known) {
  pg::Connection& target = context_.schema.connection();
  const Oid holder = news.sent_as;
  // Only a copy can tell an extension's own rows from the user's.
  if (!was_known && record_.objects.empty()) {
    MarkPending(holder, /*replaces=*/false);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const bool has_rows, tablesync::HasRows(target, table,
                                                           "SELECT FROM " + table.OnlySql() +
                                                               mapping::WhereSql(news.own_rows)));
  if (has_rows && selected_.new_tables.contains(news.oid)) {
    ASSIGN_OR_RETURN(const std::string other,
                     state::FindOtherFeeder(target, context_.baseline.slot(), {table.oid}));
    if (news.is_empty && !other.empty()) return absl::OkStatus();
    return Refusal(FirstLine(tablesync::HoldsRows(table.name)),
                   absl::StrFormat("If the rows can go, run on the target: TRUNCATE %s;",
                                   table.name.Quoted()));
  }
  if (has_rows && !news.is_filled && !news.is_empty) {
    has_doubtful_rows_ = true;
    MarkPending(holder);
    if (!context_.empties_doubtful) return absl::OkStatus();
  }
  if (has_rows) {
    ASSIGN_OR_RETURN(const bool is_emptied, EmptyOrCast(news, columns, table, was_known));
    if (!is_emptied) return absl::OkStatus();
  }
  emptied_.insert(news.oid);
  if (!AreAtHand(news) || (holder != news.oid && IsUnsettled(holder))) {
    MarkPending(holder);
    return absl::OkStatus();
  }
  if (!news.is_empty) awaited_[news.oid] = &news;
  if (holder != news.oid) return absl::OkStatus();
  context_.known.Update(holder, [](state::TableRecord& record) {
    record.pending = record.replaces = record.stale = false;
    record.snapshot = Lsn();
  });
  return absl::OkStatus();
}

// Returns false if the table keeps its rows, for the target to cast them.
absl::StatusOr<bool> TableRows::EmptyOrCast(const capture::TableNews& news, const Columns& columns,
                                            const catalog::Table& table, bool was_known) {
  absl::Status may_empty = CheckMayEmpty(news, table, columns);
  const state::TableRecord& holding = *context_.known.Find(news.sent_as);
  const bool was_in_step = was_known && !news.has_joined && !IsUnsettled(holding);
  // A rewrite keeps the number of rows, so any more on the target are not the source's.
  if (may_empty.ok() && was_in_step && !holding.stale && !news.is_filtered && news.is_filled &&
      !news.is_empty) {
    ASSIGN_OR_RETURN(const uint64_t rows,
                     tablesync::CountRows(context_.schema.connection(), table, news.own_rows));
    constexpr uint64_t kPrecision = 1'000'000;
    if (news.rows == 0) former_rows_[news.oid] = rows;
    if (news.rows > 0 && rows > news.rows + news.rows / kPrecision) {
      may_empty = tablesync::HasOwnRows(table.name, rows - news.rows);
    }
  }
  if (IsInterruption(may_empty)) return may_empty;
  const bool may_cast =
      was_in_step && !context_.empties_doubtful && (!columns.adds_values || columns.were_there);
  if (may_cast && (!AreAtHand(news) || !may_empty.ok())) {
    has_doubtful_rows_ = true;
    MarkStale(news.sent_as);
    return false;
  }
  RETURN_IF_ERROR(may_empty);
  RETURN_IF_ERROR(Empty(news, table));
  return true;
}

absl::Status TableRows::CheckMayEmpty(const capture::TableNews& news, const catalog::Table& table,
                                      const Columns& columns) {
  pg::Connection& target = context_.schema.connection();
  ASSIGN_OR_RETURN(const pg::Result named, target.Query(R"(
      SELECT attname, type || ' ' || identity
      FROM pg_attribute, pg_identify_object(1259, attrelid, attnum)
      WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped)",
                                                        {absl::StrCat(table.oid)}));
  RETURN_IF_ERROR(
      context_.baseline.Load({}, Collect(named.rows(), [](pg::Row row) { return row.Text(1); })));
  std::vector<std::string> on_source = columns.names;
  for (const pg::Row row : named.rows()) {
    if (!context_.baseline.Named(row.Text(1)).is_null()) on_source.push_back(row.Text(0));
  }
  return tablesync::CheckMayReplace(target, context_.baseline.slot(), table, on_source,
                                    context_.mapping.SharesOf(news.name), context_.has_all_actions);
}

absl::Status TableRows::Empty(const capture::TableNews& news, const catalog::Table& table) {
  emptied_.insert(news.oid);
  pg::Connection& target = context_.schema.connection();
  ASSIGN_OR_RETURN(const pg::Result keys, target.Query(R"(
      SELECT FROM pg_depend d JOIN pg_constraint c ON c.oid = objid AND c.tableoid = classid
      WHERE refclassid = 1259 AND refobjid = $1 AND confrelid = $1 LIMIT 1)",
                                                       {absl::StrCat(table.oid)}));
  return Annotate(
      target.Run(tablesync::WithTableRights(
          table, (keys.empty() && news.own_rows.empty() ? "TRUNCATE " : "DELETE FROM ") +
                     table.OnlySql() + mapping::WhereSql(news.own_rows))),
      "could not empty table " + table.name.ToString());
}

absl::Status TableRows::Locate() {
  pg::Connection& target = context_.schema.connection();
  std::vector<catalog::TableName> names;
  for (const capture::TableNews& news : record_.tables) {
    const state::TableRecord* known = context_.known.Find(news.oid);
    if (awaited_.contains(news.oid)) names.push_back(news.target_name);
    if (known == nullptr) continue;
    if (context_.mapping.SharesOf(known->name) != context_.mapping.SharesOf(news.name)) {
      return Refusal(absl::StrFormat("table %s is renamed to %s, which has another --shared-by",
                                     known->name.ToString(), news.name.ToString()),
                     "Run replicate with --reselect and a --shared-by that matches both names.");
    }
    if (news.member != 0 && (news.is_whole || record_.tag == "ALTER TABLE")) {
      RETURN_IF_ERROR(
          state::AddMember(target, context_.baseline.slot(), news.member, news.oid, news.name));
    }
    Oid target_oid = known->target_oid;
    if (const auto described = on_target_.find(news.target_name); described != on_target_.end()) {
      target_oid = described->second.oid;
    } else {
      ASSIGN_OR_RETURN(const pg::Result found,
                       target.Query("SELECT to_regclass($1)::oid", {news.target_name.Quoted()}));
      if (found.front().IsNull(0)) return apply::MissingTable(news.target_name, nullptr);
      target_oid = found.front().ObjectId(0);
    }
    context_.known.Update(news.oid, [&](state::TableRecord& record) {
      record.name = news.name;
      record.target_oid = target_oid;
    });
  }
  if (names.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(on_target_, catalog::DescribeTables(target, names));
  for (const auto& [oid, news] : awaited_) {
    if (!on_target_.contains(news->target_name))
      return apply::MissingTable(news->target_name, nullptr);
    ASSIGN_OR_RETURN(unchecked_[oid],
                     tablesync::FindUncheckedConstraints(target, on_target_.at(news->target_name)));
    RETURN_IF_ERROR(target.Run(unchecked_[oid].drop_sql));
  }
  return absl::OkStatus();
}

absl::Status TableRows::Load(const capture::InlineRows& rows) {
  if (!awaited_.contains(rows.table)) return absl::OkStatus();
  const catalog::Table& table = on_target_.at(awaited_.at(rows.table)->target_name);
  pg::Connection& target = context_.schema.connection();
  // A cast to a type with a length would cut a value short, where storing it fails.
  ASSIGN_OR_RETURN(const pg::Result columns,
                   target.Query(R"(
      SELECT quote_ident(name), format('(r OPERATOR(pg_catalog.->>) %s)::%s', ordinality - 1,
                                       format_type(atttypid, -1))
      FROM unnest($2::name[]) WITH ORDINALITY sent (name)
      LEFT JOIN pg_attribute ON attrelid = $1 AND attname = name
      WHERE attgenerated IS NOT DISTINCT FROM '' ORDER BY ordinality)",
                                {absl::StrCat(table.oid), pg::ArrayLiteral(rows.columns)}));
  const auto list = [&](int field) {
    return absl::StrJoin(Collect(columns.rows(), [&](pg::Row row) { return row.Text(field); }),
                         ", ");
  };
  const std::string insert = absl::StrFormat(
      "INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM "
      "pg_catalog.jsonb_array_elements(%s) r",
      table.name.Quoted(), columns.empty() ? "" : "(" + list(0) + ")", list(1),
      pg::QuoteLiteral(rows.rows));
  const bool as_owner = catalog::WritingRunsOwnerCode(
      table, [&](const std::string& name) { return absl::c_linear_search(rows.columns, name); });
  return Annotate(target.Run(as_owner ? catalog::AsOwnerSql(table, insert) : insert),
                  "could not load the rows of table " + table.name.ToString());
}

absl::Status TableRows::EndLoading(const std::set<Oid>& complete) {
  for (const auto& [oid, news] : std::exchange(awaited_, {})) {
    RETURN_IF_ERROR(context_.schema.connection().Run(unchecked_[oid].restore_sql));
    if (!complete.contains(oid)) {
      MarkPending(news->sent_as);
    } else if (former_rows_.contains(oid)) {
      const catalog::Table& table = on_target_.at(news->target_name);
      ASSIGN_OR_RETURN(const uint64_t rows,
                       tablesync::CountRows(context_.schema.connection(), table, news->own_rows));
      if (former_rows_[oid] > rows)
        return tablesync::HasOwnRows(table.name, former_rows_[oid] - rows);
    }
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::ddl
