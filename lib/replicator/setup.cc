#include "lib/replicator/setup.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/replicator/first_start.h"
#include "lib/replicator/preflight.h"
#include "lib/state/schema.h"
#include "lib/state/state.h"

namespace pgbarge::replicator {
namespace {

constexpr absl::string_view kStartOver =
    "Changes may have been missed. Copy the data afresh, and start over with a new --slot.";

absl::Status CheckSameReplication(const Options& options, const SourceIdentity& source,
                                  const state::Replication& replication) {
  if (replication.source_system_id != source.system_id ||
      replication.source_database_oid != source.database_oid) {
    return Refusal(absl::StrFormat("the target knows slot \"%s\" as that of another source "
                                   "database or cluster",
                                   options.slot),
                   "Check --source, or give this replication its own --slot.");
  }
  if (!options.publication.empty() && options.publication != replication.publication) {
    return Refusal(absl::StrFormat("slot \"%s\" replicates publication \"%s\", not \"%s\"",
                                   options.slot, replication.publication, options.publication),
                   "Leave out --publication to resume, or give the new one its own --slot.");
  }
  return absl::OkStatus();
}

absl::Status CheckNothingMissed(Servers& servers, const state::Replication& replication,
                                Lsn position) {
  ASSIGN_OR_RETURN(const auto slot, FindUsableSlot(servers.source, replication.slot));
  if (!slot) {
    return Refusal(absl::StrFormat("slot \"%s\" no longer exists on the source", replication.slot),
                   kStartOver);
  }
  ASSIGN_OR_RETURN(auto publications, catalog::ListPublications(servers.source));
  if (publications[replication.publication] != replication.publication_oid) {
    return Refusal(absl::StrFormat("publication \"%s\" was dropped or renamed on the source",
                                   replication.publication),
                   kStartOver);
  }
  if (position > servers.identity.end_of_wal) {
    return Refusal(absl::StrFormat("the target has changes up to %s, but the source's WAL ends at "
                                   "%s: it was restored or has failed over",
                                   position.ToString(), servers.identity.end_of_wal.ToString()),
                   kStartOver);
  }
  return absl::OkStatus();
}

absl::StatusOr<Start> Resume(Servers& servers, const state::Replication& replication,
                             Lsn position) {
  RETURN_IF_ERROR(CheckNothingMissed(servers, replication, position));
  ASSIGN_OR_RETURN(const Inspection inspection, InspectTables(servers, replication.publication));
  // Only warnings: the backlog may be older than the difference.
  for (const std::string& obstacle : inspection.obstacles) LOG(WARNING) << obstacle;
  if (replication.owns_publication && !inspection.left_out.empty()) {
    const auto name = [](std::string* out, const auto& table) { *out += table.ToString(); };
    LOG(WARNING) << "these tables are not in publication \"" << replication.publication
                 << "\", and are not replicated: "
                 << absl::StrJoin(inspection.left_out, ", ", name);
  }
  return Start{replication.publication, position, inspection.needs_text};
}

}  // namespace

absl::StatusOr<Start> SetUpOrResume(const Options& options, Servers& servers) {
  constexpr absl::string_view kAction = "could not read schema \"pgbarge\" on the target";
  ASSIGN_OR_RETURN(const bool installed, Annotate(state::OpenSchema(servers.target), kAction));
  std::optional<state::Replication> replication;
  if (installed) {
    ASSIGN_OR_RETURN(replication,
                     Annotate(state::FindReplication(servers.target, options.slot), kAction));
  }
  if (replication) {
    RETURN_IF_ERROR(CheckSameReplication(options, servers.identity, *replication));
  }
  if (!replication || replication->publication_oid == 0) {
    return FirstStart(options, servers, replication);
  }
  ASSIGN_OR_RETURN(const std::optional<Lsn> position,
                   Annotate(state::SettleProgress(servers.target, options.slot), kAction));
  if (!position) {
    return Refusal(absl::StrFormat("the position of slot \"%s\" is missing from table "
                                   "\"pgbarge.progress\" on the target",
                                   options.slot),
                   kStartOver);
  }
  return Resume(servers, *replication, *position);
}

}  // namespace pgbarge::replicator
