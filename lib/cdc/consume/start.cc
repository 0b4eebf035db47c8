#include "lib/cdc/consume/start.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/catalog/patterns.h"
#include "lib/cdc/receive/receiver_context.h"
#include "lib/pg/error.h"
#include "lib/source/prerequisites.h"
#include "lib/source/slot_lock.h"
#include "lib/source/slot_record.h"

namespace pgbarge::cdc {
namespace {

using source::Findings;
using source::Severity;

constexpr const char* kAcceptPublication =
    "start once with --accept-publication, and run pgbarge recopy for any table that has missed "
    "changes.";

absl::Status CheckNotOfReplication(pg::Connection& source, const Publications& publications,
                                   const std::string& slot) {
  ASSIGN_OR_RETURN(const auto record_slot, source::FindSlot(source, source::SlotRecordName(slot)));
  const auto is_of_replication = [&](const auto& entry) {
    return entry.second.comment.slots.contains(slot) &&
           !entry.second.comment.consumers.contains(slot);
  };
  if (!record_slot && absl::c_none_of(publications, is_of_replication)) return absl::OkStatus();
  return Refusal(
      absl::StrFormat("slot \"%s\" is that of a replication, which would miss what is read here",
                      slot),
      "Give another name as --slot.");
}

// Returns the name of the publication that the slot has read before, or "".
std::string FindFormerPublication(const Publications& publications, const Record& record,
                                  const std::string& slot) {
  if (record.exists()) return record.state.publication;
  for (const auto& [name, publication] : publications) {
    if (publication.comment.consumers.contains(slot) && name != source::SlotRecordName(slot))
      return name;
  }
  return "";
}

absl::Status CheckSameSelection(const std::string& name, const source::PublicationComment& comment,
                                const ConsumeOptions& options) {
  if (catalog::IsSameSelection(options.tables, comment.tables) &&
      catalog::IsSameSelection(options.excluded_tables, comment.excluded_tables)) {
    return absl::OkStatus();
  }
  return Refusal(
      comment.has_selection
          ? absl::StrFormat(
                "publication \"%s\" was set up with --tables='%s' and --exclude-tables='%s'", name,
                comment.tables, comment.excluded_tables)
          : absl::StrFormat("publication \"%s\" exists, and is used as it is", name),
      "Leave out --tables and --exclude-tables, or give the new selection its own --slot and "
      "--publication.");
}

// Sets `plan.publication`.
void ChoosePublication(const Publications& publications, const ConsumeOptions& options,
                       ConsumerPlan& plan, Findings& findings) {
  const std::string& slot = options.slot;
  const std::string former = FindFormerPublication(publications, plan.record, slot);
  std::string name = options.publication.empty() ? slot : options.publication;
  if (!former.empty() && !options.publication.empty() && name != former) {
    findings.Block(
        "other_publication", name,
        Refusal(absl::StrFormat("slot \"%s\" goes with publication \"%s\", not \"%s\"", slot,
                                former, name),
                "Leave out --publication to resume, or give the new one its own --slot."));
  }
  if (!former.empty()) name = former;
  source::PublicationRequest& request =
      plan.publication = {.name = name,
                          .makes_keyless_full = options.keyless == Keyless::kFull,
                          .reader = source::Reader::kConsumer};
  if (publications.contains(name)) request.existing = publications.at(name);
  if (plan.record.exists() &&
      (!request.existing || request.existing->oid != plan.record.state.publication_oid)) {
    return findings.Block("publication_missing", name,
                          Refusal(absl::StrFormat("the publication of slot \"%s\" was dropped or "
                                                  "renamed, so changes may have been missed",
                                                  slot),
                                  kStartAfresh));
  }
  if (!request.existing) {
    source::CheckMayCreate(publications, name,
                           options.publication.empty() || options.create_publication,
                           plan.slot ? slot : "", findings);
    request.selection = {options.tables, options.excluded_tables};
    request.must_fill = true;
    return;
  }
  const source::PublicationComment& comment = request.existing->comment;
  if (!comment.slots.contains(slot) && !comment.starting.empty()) {
    findings.Block(
        "other_publication", name,
        Refusal(absl::StrFormat("publication \"%s\" is still being set up for slot \"%s\"", name,
                                *comment.starting.begin()),
                "Let that first start finish, or give another --publication."));
  }
  findings.Block("other_selection", name, CheckSameSelection(name, comment, options));
  if (comment.has_selection) request.selection = {comment.tables, comment.excluded_tables};
  request.must_fill = !plan.slot && request.selection && comment.starting.contains(slot);
  request.is_resume = !request.must_fill;
  plan.record.has_slot |= comment.consumers.contains(slot) && !comment.starting.contains(slot);
}

absl::Status CheckResumable(pg::Connection& source, const ConsumeOptions& options,
                            const ConsumerPlan& plan, Findings& findings) {
  const std::string& slot = options.slot;
  const ConsumerState& state = plan.record.state;
  const Lsn start = options.start.value_or(Lsn());
  findings.Block("slot_unusable", slot, CheckNothingMissed(slot, plan.slot, start));
  if (!plan.slot && plan.record.has_slot) {
    findings.Block(
        "slot_missing", slot,
        Refusal(absl::StrFormat(
                    "slot \"%s\" no longer exists on the source, so changes may have been missed",
                    slot),
                kStartAfresh));
  }
  if (start != Lsn() && start < state.position && !findings.HasBlocker()) {
    findings.Block(
        "slot_ahead", slot,
        Refusal(absl::StrFormat("cannot resume from %s: the sink has reported %s as durable",
                                start.ToString(), state.position.ToString()),
                kStartAfresh));
  }
  if (!plan.slot || !plan.record.exists() || findings.HasBlocker() || options.accept_publication ||
      plan.takes_snapshot)
    return absl::OkStatus();
  if (plan.publication.existing->xmin != state.publication_xmin) {
    findings.Block("publication_altered", state.publication, PublicationAltered(state.publication));
  }
  ASSIGN_OR_RETURN(const auto members, source::ListPublishedObjects(source, state.publication_oid));
  return source::CompareMembers(source, plan.known_publication(), members, SinkWording(), findings)
      .status();
}

// A slot that pgbarge has not created starts without capture, which the user may not expect there.
void PlanCapture(const ConsumeOptions& options, ConsumerPlan& plan, Findings& findings) {
  ConsumerState& state = plan.record.state;
  state.ddl = options.ddl.value_or(plan.record.has_tables ? state.ddl
                                   : plan.slot            ? Ddl::kOff
                                                          : Ddl::kAuto);
  // The records that are in the WAL can be read for as long as capture's publication exists.
  if (state.ddl == Ddl::kOff || state.capture_table != plan.capture.table || !plan.capture.may_use)
    state.capture_table = 0;
  absl::Status obstacle = plan.capture.CheckUsable(state.ddl == Ddl::kRequire);
  if (obstacle.ok() && !plan.record.can_keep_all()) {
    obstacle = Refusal("the role may not create a publication, in which to keep its state",
                       "Grant it CREATE on the database.");
  }
  if (state.ddl == Ddl::kOff) obstacle = Refusal("capture is off", "Pass --ddl=auto.");
  plan.captures = state.capture_table != 0 || obstacle.ok();
  // Messages need a publication too, but no table; and a migration may bring the first tables.
  plan.publication.may_be_empty =
      options.messages || (plan.captures && options.excluded_tables.empty());
  if (state.ddl == Ddl::kOff && !options.schema_changes) return;
  findings.Add(
      state.ddl == Ddl::kRequire ? Severity::kBlocker : Severity::kWarning, "ddl_not_captured",
      "source",
      Annotate(obstacle,
               "schema changes give no events, and a new table is found only after a few seconds"));
}

absl::Status PlanChanges(pg::Connection& source, ConsumerPlan& plan, Findings& findings) {
  absl::Status status =
      Store(source::PlanPublication(source, plan.publication, findings), plan.changes);
  // Listing a publication's tables waits for their locks, which reading their changes does not.
  if (plan.publication.must_fill || !pg::LostLockWait(status)) return status;
  LOG(WARNING) << "could not check the published tables, as one is locked on the source";
  return absl::OkStatus();
}

}  // namespace

bool ConsumerPlan::leaves_out_outbox() const {
  return publication.selection
             ? publication.selection->tables.empty()
             : publication.existing->has_all_tables || publication.existing->comment.is_ours();
}

std::optional<source::TablePatterns> ConsumerPlan::selection() const {
  std::optional<source::TablePatterns> patterns = publication.selection;
  if (patterns && leaves_out_outbox())
    absl::StrAppend(&patterns->excluded_tables, ",", catalog::kOutboxSchema, ".*");
  return patterns;
}

source::KnownPublication ConsumerPlan::known_publication() const {
  const ConsumerState& state = record.state;
  // TableWatch finds a table that has taken the name of a published one.
  return {.name = state.publication,
          .oid = state.publication_oid,
          .xmin = state.publication_xmin,
          .is_own = true,
          .members = state.members,
          .may_recreate = true,
          .is_kept_by_capture = capture.table != 0 || state.capture_table != 0};
}

absl::StatusOr<pg::Connection> ConnectAsConsumer(StreamOptions& stream,
                                                 const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection source, ConnectToSource(SourceOptions(stream, stop)));
  // The text of a SQL_ASCII database need not be valid in any other encoding.
  if (source.Setting("server_encoding") != "SQL_ASCII" || stream.encoding == "SQL_ASCII")
    return source;
  stream.encoding = "SQL_ASCII";
  return ConnectToSource(SourceOptions(stream, stop));
}

source::ReaderWording SinkWording() {
  return {.name = "the sink",
          .start_over = std::string(kStartAfresh),
          .how_to_accept = [](const std::set<Oid>& /*members*/) { return kAcceptPublication; }};
}

absl::Status PublicationAltered(const std::string& name) {
  return Refusal(absl::StrFormat("publication \"%s\" was altered or dropped on the source, so "
                                 "changes may have been missed",
                                 name),
                 absl::StrCat(kStartAfresh, " Or, to go on, ", kAcceptPublication));
}

absl::Status CheckNothingMissed(const std::string& name, const std::optional<source::Slot>& slot,
                                Lsn position) {
  if (slot) {
    RETURN_IF_ERROR(source::CheckSlotKind(name, *slot));
    RETURN_IF_ERROR(source::CheckNotInvalidated(name, *slot, kStartAfresh));
  }
  if (position == Lsn()) return absl::OkStatus();
  const auto cannot_resume = [&](absl::string_view cause, absl::string_view hint) {
    return Refusal(absl::StrFormat("cannot resume from %s: %s", position.ToString(), cause),
                   absl::StrCat(hint, kStartAfresh));
  };
  if (!slot) {
    return cannot_resume(
        absl::StrFormat("the source has no slot \"%s\", so changes may have been missed", name),
        "Check the source and the slot's name. ");
  }
  if (slot->confirmed <= position) return absl::OkStatus();
  return cannot_resume(
      absl::StrFormat("slot \"%s\" is already at %s, and the changes in between are gone", name,
                      slot->confirmed.ToString()),
      "Another consumer has read the slot, or the sink has not stored a position that Flush() "
      "returned. ");
}

absl::StatusOr<ConsumerPlan> PlanConsumer(pg::Connection& source, const ConsumeOptions& options,
                                          Findings& findings) {
  RETURN_IF_ERROR(findings.AddRows(Severity::kBlocker, source, source::kSourceSettingsSql));
  RETURN_IF_ERROR(findings.AddRows(Severity::kBlocker, source, source::kSynchronousStandbySql));
  ConsumerPlan plan;
  ASSIGN_OR_RETURN(plan.slot, source::FindSlot(source, options.slot));
  ASSIGN_OR_RETURN(const Publications publications, source::ListPublications(source));
  ASSIGN_OR_RETURN(plan.record, Record::Find(source, options.slot, publications));
  ASSIGN_OR_RETURN(plan.capture, capture::FindInstallation(source));
  if (const absl::Status owner = CheckNotOfReplication(source, publications, options.slot);
      !owner.ok()) {
    findings.Block("slot_unusable", options.slot, owner);
    return plan;
  }
  const bool has_start = options.start.value_or(Lsn()) != Lsn();
  // A sink that has stored an LSN has the snapshot too, unless that came in parts.
  if (has_start && options.snapshot == Snapshot::kIfNoStart && !options.split_snapshot)
    plan.record.state.owes_snapshot = false;
  plan.takes_snapshot = plan.record.state.owes_snapshot ||
                        (options.snapshot == Snapshot::kIfNoStart
                             ? !has_start
                             : options.snapshot == Snapshot::kIfNoSlot && !plan.slot);
  ChoosePublication(publications, options, plan, findings);
  RETURN_IF_ERROR(CheckResumable(source, options, plan, findings));
  if (findings.HasBlocker()) return plan;

  PlanCapture(options, plan, findings);
  RETURN_IF_ERROR(PlanChanges(source, plan, findings));
  const auto needed =
      absl::c_count(std::array{!plan.slot, plan.takes_snapshot, !plan.record.can_keep_all()}, true);
  if (needed > 0) {
    RETURN_IF_ERROR(findings.AddRows(Severity::kBlocker, source, source::kFreeSlotsSql,
                                     {absl::StrCat(needed)}));
  }
  return plan;
}

}  // namespace pgbarge::cdc
