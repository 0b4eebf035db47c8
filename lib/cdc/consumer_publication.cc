#include "lib/cdc/consumer_publication.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/catalog/patterns.h"
#include "lib/pg/error.h"
#include "lib/source/publication_ddl.h"

namespace pgbarge::cdc {
namespace {

absl::Status CheckFitsSlot(const std::string& name, const source::PublicationComment& comment,
                           const std::string& slot, bool slot_exists) {
  if (!comment.slots.contains(slot)) {
    if (comment.starting.empty()) return absl::OkStatus();
    return Refusal(absl::StrFormat("publication \"%s\" is still being set up for slot \"%s\"", name,
                                   *comment.starting.begin()),
                   "Let that first start finish, or give another --publication.");
  }
  if (!comment.consumers.contains(slot)) {
    return Refusal(
        absl::StrFormat("slot \"%s\" is that of a replication, which would miss what is read here",
                        slot),
        "Give another name as --slot.");
  }
  if (slot_exists || comment.starting.contains(slot)) return absl::OkStatus();
  return Refusal(absl::StrFormat("slot \"%s\" no longer exists on the source, but its publication "
                                 "does, so changes may have been missed",
                                 slot),
                 kStartAfresh);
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

absl::Status PlanAndApply(pg::Connection& source, const std::string& slot,
                          source::PublicationRequest& request) {
  source::Findings findings;
  ASSIGN_OR_RETURN(const source::PublicationPlan plan,
                   source::PlanPublication(source, request, findings));
  source::WarningLog().Log(findings);
  RETURN_IF_ERROR(findings.ToStatus());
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
  source::PublicationComment& comment = request.existing->comment;
  RETURN_IF_ERROR(source::ApplyPublicationPlan(
      source, request.name, request.existing->oid, plan, [&](const auto& identities) {
        absl::c_copy(identities, std::back_inserter(comment.made_full));
        return comment.is_ours() ? source::CommentOnPublication(source, request.name, comment)
                                 : absl::OkStatus();
      }));
  LOG_IF(INFO, request.must_fill) << "created publication \"" << request.name << "\" for "
                                  << plan.to_publish.size() << " table(s)";
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<source::PublicationRequest> FindPublication(pg::Connection& source,
                                                           const ConsumeOptions& options,
                                                           bool slot_exists) {
  ASSIGN_OR_RETURN(const auto all, source::ListPublications(source));
  const auto of_slot = absl::c_find_if(
      all, [&](const auto& entry) { return entry.second.comment.slots.contains(options.slot); });
  std::string name = options.publication.empty() ? options.slot : options.publication;
  if (of_slot != all.end()) {
    if (of_slot->second.comment.consumers.contains(options.slot) && !options.publication.empty() &&
        name != of_slot->first) {
      return Refusal(absl::StrFormat("slot \"%s\" goes with publication \"%s\", not \"%s\"",
                                     options.slot, of_slot->first, name),
                     "Leave out --publication to resume, or give the new one its own --slot.");
    }
    name = of_slot->first;
  }

  source::PublicationRequest request = {.name = name,
                                        .makes_keyless_full = options.keyless == Keyless::kFull,
                                        // Messages need a publication too, but no table.
                                        .may_be_empty = options.messages,
                                        .reader = source::Reader::kConsumer};
  if (!all.contains(name)) {
    RETURN_IF_ERROR(source::CheckNoCaseVariant(all, name));
    // Decoding looks a publication up as of each change, so it would not find one that was created
    // after the slot.
    if (slot_exists) {
      return Refusal(
          absl::StrFormat("slot \"%s\" exists, but publication \"%s\" does not", options.slot,
                          name),
          "The slot may be that of a replication or another consumer, which would miss what is "
          "read "
          "here: give another name as --slot. If it is this one's, give its --publication.");
    }
    request.selection = {options.tables, options.excluded_tables};
    request.must_fill = true;
    return request;
  }
  const source::PublicationComment& comment = request.existing.emplace(all.at(name)).comment;
  RETURN_IF_ERROR(CheckFitsSlot(name, comment, options.slot, slot_exists));
  RETURN_IF_ERROR(CheckSameSelection(name, comment, options));
  if (comment.has_selection) request.selection = {comment.tables, comment.excluded_tables};
  request.must_fill = !slot_exists && request.selection && comment.starting.contains(options.slot);
  request.is_resume = !request.must_fill;
  return request;
}

absl::Status PreparePublication(pg::Connection& source, const std::string& slot,
                                source::PublicationRequest& request) {
  absl::Status status = PlanAndApply(source, slot, request);
  if (request.must_fill)
    return Annotate(status, absl::StrFormat("could not set up publication \"%s\"", request.name));
  // Listing a publication's tables waits for their locks, which reading their changes does not.
  if (!pg::LostLockWait(status)) return status;
  LOG(WARNING) << "could not check the published tables, as one is locked on the source";
  return absl::OkStatus();
}

}  // namespace pgbarge::cdc
