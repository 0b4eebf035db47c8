#include "lib/ddl/carrier.h"

#include "absl/algorithm/container.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/capture/capture.h"
#include "lib/catalog/descriptions.h"
#include "lib/catalog/table_signature.h"
#include "lib/ddl/drops.h"
#include "lib/ddl/mapped_records.h"
#include "lib/ddl/table_rows.h"
#include "lib/mapping/source_names.h"
#include "lib/pg/error.h"

namespace pgbarge::ddl {
namespace {

constexpr absl::string_view kSchemaChangePayload = "pgbarge/schema_change";

// Returns the tables that `record` changes, or nothing if it may change any.
std::optional<std::set<Oid>> AffectedTables(const capture::Record& record) {
  std::set<Oid> tables;
  for (const capture::TableNews& table : record.tables) tables.insert({table.oid, table.sent_as});
  for (const capture::Dropped& dropped : record.dropped) {
    if (dropped.catalog == catalog::kPgClass) tables.insert(dropped.oid);
  }
  const bool alters_any = absl::c_linear_search(
      std::array{"ALTER SCHEMA", "ALTER TYPE", "ALTER DOMAIN", "ALTER EXTENSION"}, record.tag);
  return alters_any ? std::nullopt : std::optional(tables);
}

std::string LogLine(const capture::Record& record, const std::vector<ObjectChange>& changes) {
  const auto named =
      absl::c_find_if(record.dropped, [](const auto& object) { return object.is_named; });
  if (named != record.dropped.end()) return record.tag + ": dropped " + named->name;
  if (changes.empty()) return "";
  return absl::StrCat(
      record.tag, ": ", FullName(changes.front().after),
      changes.size() > 1 ? absl::StrFormat(" and %d more", changes.size() - 1) : "");
}

void FollowSchemaRenames(const std::vector<ObjectChange>& changes, KnownTables& known) {
  for (const ObjectChange& change : changes) {
    const std::string former = SourceNameOf(change.before);
    if (!IsKind(change.after, {"schema"}) || former == SourceNameOf(change.after)) continue;
    for (const Oid oid : Collect(known.all(), &state::Tables::value_type::first)) {
      if (known.Find(oid)->name.schema != former) continue;
      known.Update(
          oid, [&](state::TableRecord& table) { table.name.schema = SourceNameOf(change.after); });
    }
  }
}

absl::Status Store(TargetSchema& schema, const Baseline& baseline,
                   const std::vector<ObjectChange>& changes, const std::vector<Json>& left_out,
                   bool is_skipped) {
  std::vector<state::StoredObject> objects =
      Collect(left_out, [](const Json& object) { return ToStored(object); });
  std::vector<state::ObjectAddress> replaced;
  for (const ObjectChange& change : changes) {
    Json stored = change.after;
    if (change.is_adopted || (is_skipped && IsSet(change.before, kAdopted)))
      stored[kAdopted] = true;
    if (IsSet(change.before, kOwnPartitions)) stored[kOwnPartitions] = true;
    if (is_skipped || IsSet(change.before, kSkipped)) stored[kSkipped] = true;
    objects.push_back(ToStored(stored, change.is_owed));
    if (!change.before.is_null() && AddressOf(change.before) != AddressOf(stored)) {
      replaced.push_back(AddressOf(change.before));
    }
  }
  RETURN_IF_ERROR(state::DeleteObjects(schema.connection(), baseline.slot(), replaced));
  return state::SaveObjects(schema.connection(), baseline.slot(), objects);
}

}  // namespace

// A record whose first half has been applied.
struct Carrier::OpenRecord {
  capture::Record record;
  Baseline baseline;
  Selected selected;
  std::optional<TableRows> rows;
  std::optional<Alteration> alteration;
};

Carrier::Carrier(pg::SharedConnection& source, pg::Connection& target, apply::SyncFilter& filter,
                 CarrierOptions options)
    : source_(source),
      schema_(target),
      known_(filter, options.slot),
      options_(std::move(options)) {}

Carrier::~Carrier() = default;

absl::Status Carrier::Apply(const cdc::Change& insert, Lsn commit_lsn, bool skips) {
  if (attempt_.commit_lsn != commit_lsn) attempt_ = {.commit_lsn = commit_lsn};
  // The columns are id, kind and body. A text has the same bytes in both formats.
  const std::vector<proto::Value> values(insert.new_row.begin(), insert.new_row.end());
  if (values.size() != 3) return absl::InternalError("table pgbarge_capture.ddl has been altered");
  const absl::string_view kind = values[1].bytes;
  const absl::string_view body = values[2].bytes;
  if (kind == "record") {
    RETURN_IF_ERROR(FinishRecord());
    ASSIGN_OR_RETURN(capture::Record record, capture::ParseRecord(body, options_.slot));
    tag_ = record.tag;
    if (absl::EndsWith(tag_, "EXTENSION")) {
      RETURN_IF_ERROR(source_.Call(mapping::LearnSourceNames, options_.policy.mapping));
    }
    MapRecord(options_.policy.mapping, record);
    return tag_.empty() ? absl::OkStatus() : Explain(Begin(std::move(record), skips));
  }
  if (open_ == nullptr) return absl::OkStatus();
  if (kind == "rows") {
    ASSIGN_OR_RETURN(const capture::InlineRows rows, capture::ParseRows(body));
    return Explain(open_->rows->Load(rows));
  }
  ASSIGN_OR_RETURN(const Json tables, capture::ParseJson(body));
  std::set<Oid> complete;
  for (const Json& table : tables) {
    if (table.is_number()) complete.insert(table.get<Oid>());
  }
  return Finish(complete);
}

absl::Status Carrier::Begin(capture::Record record, bool skips) {
  if (!record.failure.empty()) {
    if (skips) return absl::OkStatus();
    return Refusal("the source could not describe it: " + record.failure,
                   "Make this change on the target yourself, and then skip it.");
  }
  pg::Connection& target = schema_.connection();
  const bool may_meet_locks = options_.before_change(AffectedTables(record));
  RETURN_IF_ERROR(schema_.Begin(may_meet_locks ? "3s" : "", attempt_.keeps_search_path));
  if (!std::exchange(has_owed_steps_, true)) {
    RETURN_IF_ERROR(state::OweForeignKeySteps(target, options_.slot));
  }
  auto open = std::make_unique<OpenRecord>(
      OpenRecord{.record = std::move(record), .baseline = Baseline(schema_, options_.slot)});
  if (open->record.dropped.empty()) {
    RETURN_IF_ERROR(BeginChanges(*open, skips));
    if (skips) return schema_.End();
    open_ = std::move(open);
    return absl::OkStatus();
  }
  const uint64_t statements = schema_.statements();
  RETURN_IF_ERROR(ApplyDrops(
      open->record,
      {schema_, open->baseline, options_.has_all_actions, options_.policy.mapping, known_.all()},
      skips));
  if (schema_.statements() > statements) lines_.push_back(LogLine(open->record, {}));
  for (const capture::Dropped& dropped : open->record.dropped) {
    if (dropped.catalog != catalog::kPgClass) continue;
    if (dropped.sub == 0) {
      known_.Erase(dropped.oid);
    } else if (known_.Find(dropped.oid) != nullptr) {
      known_.Update(dropped.oid, [](state::TableRecord& /*same*/) {});
    }
  }
  RETURN_IF_ERROR(known_.Save(target));
  return schema_.End();
}

absl::Status Carrier::BeginChanges(OpenRecord& open, bool skips) {
  const capture::Record& record = open.record;
  ASSIGN_OR_RETURN(open.selected, SelectObjects(record, known_.all(), schema_, open.baseline));
  if (skips) {
    // The user gives a renamed table its new name. Its rows then follow it.
    for (const capture::TableNews& news : record.tables) {
      if (known_.Find(news.oid) == nullptr) continue;
      known_.Update(news.oid, [&](state::TableRecord& table) {
        table.name = news.name;
        table.stale = !table.pending;
      });
    }
    RETURN_IF_ERROR(known_.Save(schema_.connection()));
    return Store(schema_, open.baseline, open.selected.changes, open.selected.left_out, true);
  }
  RETURN_IF_ERROR(CheckTargetSignatures(record));
  TableRows& rows =
      open.rows.emplace(TableRows::Context{schema_, open.baseline, known_, attempt_.commit_lsn,
                                           options_.has_all_actions, attempt_.empties_doubtful,
                                           options_.policy.mapping},
                        record, open.selected);
  Alteration& alteration = open.alteration.emplace(
      Alteration::Context{schema_, open.baseline, options_.policy,
                          [this](const Json& object) {
                            return source_.Call(DescribeForTarget, options_.policy.mapping, object);
                          },
                          [&rows](Oid table) { return rows.IsUnsettled(table); }},
      record, std::move(open.selected.changes));
  RETURN_IF_ERROR(alteration.Prepare());
  FollowSchemaRenames(alteration.changes(), known_);
  RETURN_IF_ERROR(rows.Prepare(alteration.changes()));
  attempt_.has_doubtful_rows |= rows.has_doubtful_rows();
  RETURN_IF_ERROR(alteration.DefineColumns(rows.emptied()));
  return rows.Locate();
}

// What the user has done to a table on the target may have changed its rows, and the signature that
// is stored after this record would hide that.
absl::Status Carrier::CheckTargetSignatures(const capture::Record& record) {
  std::map<Oid, Oid> by_target;
  for (const auto& [oid, signature] : record.signatures) {
    const state::TableRecord* table = known_.Find(oid);
    if (table != nullptr && !table->target_storage.empty()) by_target[table->target_oid] = oid;
  }
  if (by_target.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const auto signatures,
      catalog::ReadSignatures(schema_.connection(),
                              Collect(by_target, &decltype(by_target)::value_type::first)));
  for (const auto& [target_oid, signature] : signatures) {
    const Oid oid = by_target[target_oid];
    if (!catalog::WasAltered(known_.Find(oid)->target_storage, signature)) continue;
    known_.Update(oid, [](state::TableRecord& table) { table.stale = !table.pending; });
  }
  return absl::OkStatus();
}

// A new signature would also hide what no record tells: DDL while capture was disabled, and the
// TRUNCATE of a partition that is published through its root.
void Carrier::FollowSignatures(const capture::Record& record) {
  std::set<Oid> plain_tables;
  for (const capture::TableNews& news : record.tables) {
    if (!news.is_partitioned) plain_tables.insert(news.oid);
  }
  for (const auto& entry : record.signatures) {
    if (known_.Find(entry.first) == nullptr) continue;
    const bool is_root = !record.tables.empty() && !plain_tables.contains(entry.first);
    known_.Update(entry.first, [&](state::TableRecord& table) {
      const std::string before = std::exchange(table.storage, entry.second);
      table.stale |= !table.pending && !before.empty() &&
                     (catalog::WasCaptureInterrupted(before, table.storage) ||
                      (is_root && catalog::MayHaveLeftPublication(before, table.storage)));
    });
  }
}

absl::Status Carrier::Finish(const std::set<Oid>& complete) {
  const std::unique_ptr<OpenRecord> open = std::move(open_);
  if (open == nullptr) return absl::OkStatus();
  RETURN_IF_ERROR(Explain(open->rows->EndLoading(complete)));
  RETURN_IF_ERROR(Explain(open->alteration->Finish()));
  const std::vector<ObjectChange>& changes = open->alteration->changes();
  RETURN_IF_ERROR(Store(schema_, open->baseline, changes, open->selected.left_out, false));
  FollowSignatures(open->record);
  if (!changes.empty()) lines_.push_back(LogLine(open->record, changes));
  // Under apply's own settings, reading a table's signature scans no catalog.
  RETURN_IF_ERROR(schema_.End());
  return known_.Save(schema_.connection());
}

absl::Status Carrier::Explain(const absl::Status& status) const {
  if (status.ok() || IsInterruption(status)) return status;
  absl::Status explained =
      Annotate(status, absl::StrCat("could not carry ", tag_, " to the target"));
  explained.SetPayload(kSchemaChangePayload, absl::Cord());
  return explained;
}

bool IsSchemaChangeError(const absl::Status& status) {
  return status.GetPayload(kSchemaChangePayload).has_value();
}

// A record's texts mean what they did on the source only under an empty search path. But checking
// rows calls the user's functions, which may rely on the role's.
bool Carrier::TryAnotherWay(const absl::Status& error) {
  const std::string state = pg::SqlState(error);
  if (state == pg::sqlstate::kUndefinedFunction || state == pg::sqlstate::kUndefinedTable ||
      state == pg::sqlstate::kUndefinedObject) {
    return !std::exchange(attempt_.keeps_search_path, true);
  }
  const bool may_be_of_rows = pg::IsAboutAValue(error) || state == pg::sqlstate::kCannotCoerce;
  return may_be_of_rows && attempt_.has_doubtful_rows &&
         !std::exchange(attempt_.empties_doubtful, true);
}

void Carrier::Committed(apply::Stats& stats) {
  for (const std::string& line : lines_) LOG(INFO) << "carried " << line;
  stats.schema_changes += std::exchange(lines_, {}).size();
  known_.Committed();
}

void Carrier::RolledBack() {
  open_.reset();
  lines_.clear();
  has_owed_steps_ = false;
  known_.RolledBack();
}

}  // namespace pgbarge::ddl
