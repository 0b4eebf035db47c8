#include "lib/cdc/consume/set_up.h"

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/cdc/consume/table_history.h"
#include "lib/source/publication_ddl.h"
#include "lib/source/slot_lock.h"
#include "lib/source/snapshot.h"

namespace pgbarge::cdc {
namespace {

absl::Status PreparePublication(pg::Connection& source, const std::string& slot,
                                ConsumerPlan& plan) {
  source::PublicationRequest& request = plan.publication;
  if (!request.existing) {
    ASSIGN_OR_RETURN(
        request.existing,
        source::CreatePublication(source, request.name,
                                  {.slots = {slot},
                                   .consumers = {slot},
                                   .starting = {slot},
                                   .has_selection = true,
                                   .tables = request.selection->tables,
                                   .excluded_tables = request.selection->excluded_tables}));
  }
  RETURN_IF_ERROR(ApplyChanges(source, plan, plan.changes));
  LOG_IF(INFO, request.must_fill) << "created publication \"" << request.name << "\" for "
                                  << plan.changes.to_publish.size() << " table(s)";
  return absl::OkStatus();
}

absl::Status SetUpCapture(pg::Connection& source, const std::string& slot, ConsumerPlan& plan) {
  ConsumerState& state = plan.record.state;
  if (!plan.captures) {
    const bool may_be_reader =
        plan.capture.table != 0 && plan.capture.may_use && !plan.capture.is_standby;
    return may_be_reader ? capture::Unregister(source, slot).status() : absl::OkStatus();
  }
  const absl::StatusOr<Oid> table =
      capture::Join(source, plan.capture, slot, state.publication_oid, plan.selection());
  if (!table.ok()) {
    if (IsInterruption(table.status()) || state.capture_table != 0 || state.ddl == Ddl::kRequire)
      return table.status();
    LOG(WARNING) << "schema changes are not captured: " << table.status().message();
    return absl::OkStatus();
  }
  // A transaction that began before capture could not be decoded with capture's publication.
  if (state.capture_table == 0 && plan.slot) {
    LOG(INFO) << "schema changes are captured once the source's open transactions have ended";
    ASSIGN_OR_RETURN(const source::Snapshot snapshot,
                     source::TakeSnapshotWithPosition(source.options(), source.stop()));
    state.capture_lsn = snapshot.position;
  }
  state.capture_table = *table;
  return absl::OkStatus();
}

// Takes the published tables as they are now, but for those that DDL may have changed since the
// slot was last read.
absl::Status LearnTables(pg::Connection& source, const ConsumeOptions& options,
                         ConsumerPlan& plan) {
  ConsumerState& state = plan.record.state;
  ASSIGN_OR_RETURN(const auto survey, source::SurveyLeaves(source, state.publication_oid));
  state.tables = survey->tables;
  state.members = survey->members;
  state.pending.clear();
  state.former_names.clear();
  plan.record.has_tables = true;
  if (!plan.slot || plan.takes_snapshot || !plan.record.has_slot) {
    state.horizon = survey->horizon;
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const RecentDdl recent,
                   FindRecentDdl(source, options.slot, state.horizon, *survey));
  std::erase_if(state.tables,
                [&](const auto& entry) { return recent.created.contains(entry.first); });
  std::erase_if(state.members,
                [&](const auto& member) { return recent.members.contains(member.oid); });
  for (const Oid oid : recent.altered) {
    if (state.tables.contains(oid)) state.pending[state.tables[oid].sent_as] = Sync::kStale;
  }
  return absl::OkStatus();
}

absl::Status AcceptPublication(pg::Connection& source, ConsumerPlan& plan) {
  ConsumerState& state = plan.record.state;
  ASSIGN_OR_RETURN(const auto members, source::ListPublishedObjects(source, state.publication_oid));
  std::erase_if(state.members, [&](const source::PublishedObject& known) {
    return absl::c_none_of(members, [&](const auto& member) { return member.oid == known.oid; });
  });
  for (const source::UserTable& table : plan.changes.unpublished) {
    LOG_IF(WARNING, state.left_out.insert(table.oid).second)
        << "going on without table " << table.name.ToString();
  }
  ASSIGN_OR_RETURN(const auto survey, source::SurveyLeaves(source, state.publication_oid));
  std::erase_if(state.tables,
                [&](const auto& entry) { return !survey->tables.contains(entry.first); });
  state.former_names.clear();
  return absl::OkStatus();
}

}  // namespace

absl::Status ApplyChanges(pg::Connection& source, const ConsumerPlan& plan,
                          const source::PublicationPlan& changes) {
  const std::string& name = plan.publication.name;
  return source::ApplyPublicationPlan(
      source, name, plan.publication.existing->oid, changes, [&](const auto& identities) {
        ASSIGN_OR_RETURN(auto publications, source::ListPublications(source));
        source::PublicationComment& comment = publications[name].comment;
        absl::c_copy(identities, std::back_inserter(comment.made_full));
        return comment.is_ours() ? source::CommentOnPublication(source, name, comment)
                                 : absl::OkStatus();
      });
}

absl::Status SetUpConsumer(pg::Connection& source, const ConsumeOptions& options,
                           ConsumerPlan& plan) {
  const std::string& name = plan.publication.name;
  RETURN_IF_ERROR(Annotate(PreparePublication(source, options.slot, plan),
                           absl::StrFormat("could not set up publication \"%s\"", name)));
  Record& record = plan.record;
  ConsumerState& state = record.state;
  state.publication = name;
  state.publication_oid = plan.publication.existing->oid;
  state.publication_xmin = plan.publication.existing->xmin;
  state.owes_snapshot = plan.takes_snapshot;
  RETURN_IF_ERROR(SetUpCapture(source, options.slot, plan));
  if (!record.has_tables || !plan.slot || plan.takes_snapshot) {
    RETURN_IF_ERROR(LearnTables(source, options, plan));
  }
  if (options.accept_publication) {
    RETURN_IF_ERROR(AcceptPublication(source, plan));
  }
  if (!plan.slot) {
    RETURN_IF_ERROR(record.Save(source));
    RETURN_IF_ERROR(source::CreateSlot(source, options.slot));
  }
  RETURN_IF_ERROR(source::JoinPublication(source, name, state.publication_oid, options.slot,
                                          source::Reader::kConsumer));
  record.has_slot = true;
  return record.Save(source);
}

}  // namespace pgbarge::cdc
