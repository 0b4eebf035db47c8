#include "lib/replicator/watch.h"

#include <utility>

#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/replicator/continuity.h"
#include "lib/replicator/server_checks.h"
#include "lib/replicator/source_tables.h"

namespace pgbarge::replicator {
namespace {

constexpr absl::Duration kLookInterval = absl::Seconds(3);

// Other errors say for themselves where they come from.
absl::Status OfApply(const absl::Status& status) {
  return absl::IsUnavailable(status) ? Annotate(status, "could not apply to the target") : status;
}

}  // namespace

Watch::Watch(apply::Applier& applier, pg::Connection& source, state::Replication replication,
             WarningLog& warnings)
    : applier_(applier),
      source_(source),
      warnings_(warnings),
      replication_(std::move(replication)),
      next_look_(MonotonicNow() + kLookInterval) {}

absl::Status Watch::Look() {
  next_look_ = MonotonicNow() + kLookInterval;
  ASSIGN_OR_RETURN(const pg::Result publication,
                   Annotate(source_.Query("SELECT FROM pg_publication WHERE oid = $1",
                                          {absl::StrCat(replication_.publication_oid)}),
                            "could not read from the source"));
  if (publication.empty()) return absl::UnavailableError("the publication was dropped");

  Findings findings;
  RETURN_IF_ERROR(CheckNotSynchronousStandby(source_, findings));
  RETURN_IF_ERROR(CheckPublicationOptions(source_, replication_.publication_oid, findings));
  ASSIGN_OR_RETURN(const auto members, catalog::ListMembers(source_, replication_.publication_oid));
  const size_t known = replication_.members.size();
  if (members != last_members_) {
    ASSIGN_OR_RETURN(replication_.members,
                     CompareMembers(source_, replication_, members, findings));
    last_members_ = members;
  }
  warnings_.Log(findings);
  RETURN_IF_ERROR(findings.Verdict());
  // A new session stores a new member, so that no later run overlooks its replacement.
  return replication_.members.size() > known ? absl::UnavailableError("the publication has grown")
                                             : absl::OkStatus();
}

absl::Status Watch::Write(const cdc::Transaction& transaction) {
  return OfApply(applier_.Write(transaction));
}

absl::StatusOr<Lsn> Watch::Flush(Lsn position) {
  if (MonotonicNow() >= next_look_) {
    RETURN_IF_ERROR(Look());
  }
  absl::StatusOr<Lsn> durable = applier_.Flush(position);
  RETURN_IF_ERROR(OfApply(durable.status()));
  return durable;
}

absl::Status Watch::WriteEarly(uint32_t xid, const cdc::Changes& part) {
  return OfApply(applier_.WriteEarly(xid, part));
}

absl::Status Watch::FinishEarly(const cdc::Transaction& transaction, const cdc::Changes& rest) {
  return OfApply(applier_.FinishEarly(transaction, rest));
}

absl::Status Watch::AbandonEarly() { return OfApply(applier_.AbandonEarly()); }

}  // namespace pgbarge::replicator
