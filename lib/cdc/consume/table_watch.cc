#include "lib/cdc/consume/table_watch.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/cdc/consume/set_up.h"
#include "lib/cdc/consume/table_history.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"

namespace pgbarge::cdc {
namespace {

constexpr absl::Duration kStepInterval = absl::Seconds(1);
constexpr size_t kMaxFormerNames = 1000;

}  // namespace

TableWatch::TableWatch(pg::SharedConnection& source, const ConsumeOptions& options,
                       ConsumerPlan& plan, std::shared_ptr<const source::TableSurvey> survey)
    : source_(source),
      options_(options),
      plan_(plan),
      state_(plan.record.state),
      monitor_(source, {.publication = plan.known_publication(),
                        .wording = SinkWording(),
                        .reader = source::Reader::kConsumer,
                        .selection = plan.selection(),
                        .survey = std::move(survey)}) {}

absl::Status TableWatch::CheckPublication(
    const absl::StatusOr<source::PublicationChange>& change) const {
  return change.ok() && *change == source::PublicationChange::kOptionsChanged
             ? PublicationAltered(state_.publication)
             : change.status();
}

absl::Status TableWatch::Start() {
  RETURN_IF_ERROR(CheckPublication(monitor_.Poll()));
  RETURN_IF_ERROR(PublishNewTables());
  while (!unpublished_.empty()) {
    RETURN_IF_ERROR(source_.Call([](pg::Connection& source) { return CheckStop(source.stop()); }));
    RETURN_IF_ERROR(Sleep(kStepInterval / 4, {}));
    RETURN_IF_ERROR(PublishNewTables());
  }
  waiting_ = monitor_.survey();
  return absl::OkStatus();
}

void TableWatch::Note(const capture::Record& record, uint32_t xid) {
  for (const capture::TableNews& news : record.tables) {
    if (news.sent_as != news.oid || news.is_partitioned || !record.signatures.contains(news.oid))
      continue;
    const source::SurveyedTable table = {.name = news.name,
                                         .signature = record.signatures.at(news.oid),
                                         .sent_as = news.oid,
                                         .member = news.member};
    if (!state_.tables.contains(news.oid)) {
      if (!news.is_whole) continue;
      const bool has_had_name =
          TakeFormerName(news.name) || absl::c_any_of(state_.tables, [&](const auto& entry) {
            return entry.second.name == news.name;
          });
      Mark(table, has_had_name ? Sync::kStale : news.is_empty ? Sync::kNone : Sync::kNew);
    } else if (news.is_filled && !news.is_empty && options_.sync_altered_tables &&
               state_.tables[news.oid].name == news.name) {
      Mark(table, Sync::kStale);
    } else {
      continue;
    }
    state_.tables[news.oid] = table;
    noted_[news.oid] = xid;
    plan_.record.is_unsaved = true;
  }
}

absl::Status TableWatch::Step(Lsn durable) {
  RETURN_IF_ERROR(CheckPublication(monitor_.change()));
  if (waiting_ == nullptr && monitor_.survey() != judged_) waiting_ = monitor_.survey();
  if (waiting_ != nullptr && durable >= waiting_->lsn) {
    RETURN_IF_ERROR(Judge(*waiting_));
    judged_ = std::exchange(waiting_, nullptr);
  }
  if (MonotonicNow() < next_step_) return absl::OkStatus();
  next_step_ = MonotonicNow() + kStepInterval;
  RETURN_IF_ERROR(PublishNewTables());
  ASSIGN_OR_RETURN(const bool has_requests, source_.Call([&](pg::Connection& source) {
    return plan_.record.HasRequests(source);
  }));
  return plan_.record.is_unsaved || has_requests ? Save(durable) : absl::OkStatus();
}

absl::Status TableWatch::Finish(Lsn durable) {
  RETURN_IF_ERROR(CheckPublication(monitor_.Poll()));
  // Capture has told of the DDL up to the end. Without it, nothing says when a change was made.
  if (waiting_ != nullptr &&
      (durable >= waiting_->lsn || (judged_ == nullptr && state_.capture_table == 0))) {
    RETURN_IF_ERROR(Judge(*waiting_));
    judged_ = std::exchange(waiting_, nullptr);
  }
  return plan_.record.is_unsaved ? Save(durable) : absl::OkStatus();
}

absl::Status TableWatch::Synced(const std::vector<Oid>& tables, Lsn durable) {
  for (const Oid oid : tables) state_.pending.erase(oid);
  return Save(durable);
}

absl::Status TableWatch::Save(Lsn durable) {
  if (!state_.owes_snapshot) state_.position = std::max(state_.position, durable);
  RETURN_IF_ERROR(source_.Call([&](pg::Connection& source) { return plan_.record.Save(source); }));
  plan_.record.is_unsaved = false;
  return absl::OkStatus();
}

absl::Status TableWatch::PublishNewTables() {
  for (const source::UserTable& table : monitor_.TakeNewTables()) {
    if (!state_.left_out.contains(table.oid)) unpublished_.insert(table.oid);
  }
  if (unpublished_.empty()) return absl::OkStatus();
  // Capture cannot publish a table while another transaction does, or if no replica identity fits.
  for (const Oid oid : state_.capture_table != 0 ? unpublished_ : std::set<Oid>()) {
    const absl::StatusOr<bool> is_published = source_.Call(capture::Announce, options_.slot, oid);
    if (pg::LostLockWait(is_published.status())) return absl::OkStatus();
    RETURN_IF_ERROR(Annotate(is_published.status(), "could not add a new table on the source"));
    if (*is_published) unpublished_.erase(oid);
  }
  RETURN_IF_ERROR(
      source_.Call([&](pg::Connection& source) { return PublishWithoutCapture(source); }));
  return CheckPublication(monitor_.Poll());
}

absl::Status TableWatch::PublishWithoutCapture(pg::Connection& source) {
  if (unpublished_.empty()) return absl::OkStatus();
  source::PublicationPlan changes;
  ASSIGN_OR_RETURN(changes.to_publish,
                   source::ListUserTables(source, {unpublished_.begin(), unpublished_.end()},
                                          source::Reader::kConsumer));
  source::PublicationRequest request = plan_.publication;
  request.must_fill = request.makes_keyless_full = true;
  source::Findings findings;
  ASSIGN_OR_RETURN(changes.to_make_full,
                   source::CheckPublishable(source, request, changes.to_publish, findings));
  const bool is_left_to_capture =
      state_.capture_table != 0 && !changes.to_publish.empty() &&
      absl::c_none_of(changes.to_publish, [](const auto& table) {
        return table.identity == source::UserTable::Identity::kVirtualColumn;
      });
  if (is_left_to_capture) return absl::OkStatus();
  RETURN_IF_ERROR(
      WithHint(Annotate(findings.ToStatus(), "cannot add a new table to the publication"),
               "To go on without it, start once with --accept-publication."));
  RETURN_IF_ERROR(ApplyChanges(source, plan_, changes));
  unpublished_.clear();
  return absl::OkStatus();
}

absl::Status TableWatch::Judge(const source::TableSurvey& survey) {
  std::erase_if(noted_, [&](const auto& entry) { return survey.Shows(entry.second); });
  const std::map<Oid, source::SurveyedTable> before = state_.tables;
  ForgetDeparted(before, survey);
  std::set<Oid> added;
  for (const auto& [oid, table] : survey.tables) {
    if (noted_.contains(oid) ||
        (plan_.leaves_out_outbox() && table.name.schema == catalog::kOutboxSchema))
      continue;
    state_.tables[oid] = table;
    const auto known = before.find(oid);
    if (known == before.end()) {
      added.insert(oid);
      continue;
    }
    DdlEffect effect =
        CompareLeaves(oid, known->second, table, plan_.publication.existing->has_all_tables);
    if (known->second.name != table.name)
      effect.altered =
          std::max(effect.altered, TakeFormerName(table.name) ? Sync::kStale : Sync::kNew);
    Mark(table, effect.may_have_left           ? Sync::kStale
                : options_.sync_altered_tables ? effect.altered
                                               : Sync::kNone);
  }
  // The state is not saved after a failure, and the next session must find the same differences.
  absl::Status status = AddTables(added, survey);
  if (status.ok()) status = CheckFormerNames(survey);
  if (!status.ok()) {
    state_.tables = before;
    return status;
  }
  plan_.record.is_unsaved |=
      state_.tables != before || state_.members != survey.members || !plan_.record.can_keep_all();
  state_.members = survey.members;
  state_.horizon = survey.horizon;
  return absl::OkStatus();
}

// Forgets the tables that `survey` lacks, and the old names of those that it shows renamed.
void TableWatch::ForgetDeparted(const std::map<Oid, source::SurveyedTable>& before,
                                const source::TableSurvey& survey) {
  for (const auto& [oid, known] : before) {
    if (noted_.contains(oid)) continue;
    const auto now = survey.tables.find(oid);
    if (now == survey.tables.end() || now->second.name != known.name)
      ForgetName(known.name, known.sent_as);
    if (now == survey.tables.end()) state_.tables.erase(oid);
  }
}

absl::Status TableWatch::AddTables(const std::set<Oid>& added, const source::TableSurvey& survey) {
  ASSIGN_OR_RETURN(const std::set<Oid> fully_sent,
                   source_.Call(FindFullySent, state_.publication_oid, state_.members, added));
  for (const Oid oid : added) {
    const source::SurveyedTable& table = survey.tables.at(oid);
    // A root keeps its name while its partitions come and go.
    std::erase(state_.former_names,
               std::pair(table.name, table.sent_as == oid ? 0 : table.sent_as));
    Mark(table, TakeFormerName(table.name) ? Sync::kStale
                : fully_sent.contains(oid) ? Sync::kNone
                                           : Sync::kNew);
  }
  return absl::OkStatus();
}

// In a publication of the user's, a table that was built to replace another stays unpublished.
absl::Status TableWatch::CheckFormerNames(const source::TableSurvey& survey) {
  const auto sent = CollectSet(survey.tables, [](const auto& entry) { return entry.second.name; });
  std::erase_if(state_.former_names,
                [&](const auto& former) { return sent.contains(former.first); });
  if (state_.former_names.empty() || plan_.publication.existing->comment.is_ours())
    return absl::OkStatus();
  const auto names =
      Collect(state_.former_names, [](const auto& former) { return former.first.Unquoted(); });
  const auto oids = Collect(state_.former_names, [](const auto& former) { return former.second; });
  ASSIGN_OR_RETURN(const pg::Result found, source_.Call([&](pg::Connection& source) {
    return source.Query(
        absl::StrFormat(R"(
        SELECT nspname, relname FROM unnest($2::text[], $3::oid[]) former (name, oid), pg_class c
        JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname || '.' || relname = name AND c.oid <> former.oid AND relkind IN ('r', 'p') AND NOT EXISTS (%s))",
                        source::SentAsSql(source.server_version(), "$1", "c.oid")),
        {absl::StrCat(state_.publication_oid), pg::ArrayLiteral(names), pg::ArrayLiteral(oids)});
  }));
  if (found.empty()) return absl::OkStatus();
  const catalog::TableName name = {found.front().Text(0), found.front().Text(1)};
  return Refusal(
      absl::StrFormat("table %s has replaced a published table, and is not in publication \"%s\", "
                      "so its changes are missed",
                      name.ToString(), state_.publication),
      absl::StrFormat("To get its rows, run on the source: ALTER PUBLICATION %s ADD TABLE %s; To "
                      "go on without it, start once with --accept-publication.",
                      pg::QuoteIdentifier(state_.publication), name.Quoted()));
}

void TableWatch::ForgetName(const catalog::TableName& name, Oid table) {
  auto& names = state_.former_names;
  TakeFormerName(name);
  names.emplace_back(name, table);
  if (names.size() > kMaxFormerNames) names.erase(names.begin());
}

bool TableWatch::TakeFormerName(const catalog::TableName& name) {
  return std::erase_if(state_.former_names,
                       [&](const auto& former) { return former.first == name; }) > 0;
}

void TableWatch::Mark(const source::SurveyedTable& table, Sync sync) {
  if (sync == Sync::kNone ||
      (plan_.leaves_out_outbox() && table.name.schema == catalog::kOutboxSchema))
    return;
  const auto [entry, is_new] = state_.pending.emplace(table.sent_as, sync);
  // The changes of a table that awaits its first snapshot are held back, and must stay so.
  if (entry->second != Sync::kSnapshot) entry->second = std::max(entry->second, sync);
  LOG_IF(INFO, is_new) << "table " << table.name.ToString()
                       << (sync == Sync::kNew ? " is new" : " has changed by DDL")
                       << ", so its rows will be sent";
  plan_.record.is_unsaved = true;
}

}  // namespace pgbarge::cdc
