// The steps that every kind of cutover takes.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_STEPS_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_STEPS_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lib/replicator/cutover/sequences.h"
#include "lib/replicator/migration.h"
#include "lib/replicator/preflight/start_plan.h"
#include "lib/replicator/unpublished/sessions.h"
#include "lib/replicator/unpublished/whole_tables.h"
#include "lib/state/steps.h"
#include "lib/tablesync/context.h"

namespace pgbarge::replicator {

// One call of CutOver(). Each step adds blockers to the findings, or returns an error.
class CutoverSteps {
 protected:
  CutoverSteps(const Options& options, const CutoverOptions& cutover, Servers& servers)
      : options_(options),
        cutover_(cutover),
        servers_(servers),
        source_(*servers.source),
        target_(*servers.target),
        sessions_(servers, preflight_.plan.replication) {}

  // Forgets `findings_`, and runs the checks of `status`.
  absl::Status ReadStatus();
  // Whether records that are still to be applied may be all that blocks the cutover.
  bool MayAwaitRecords() const;

  // Finds what the target would lack. CheckFirst() also plans the refresh, and checks the way back.
  absl::Status CheckNotReplicated();
  absl::Status CheckFirst();

  // Compares the rows of the tables that DDL may have changed, that were published without being
  // copied, or in which changes were skipped; each once, unless it is altered again. With
  // `as_of_one_lsn`, it pauses apply for that, and the source may be written meanwhile.
  absl::Status CompareAlteredTables(bool as_of_one_lsn);
  absl::Status Compare(std::set<Oid> tables, absl::string_view hint, bool as_of_one_lsn = false);

  absl::Status CarryRolesAndSettings();
  absl::Status Refresh();
  // Sends the large objects, and the tables that are not published.
  absl::Status SendUnpublished(Sending sending);

  // The steps that the copy and apply have left for the cutover.
  absl::StatusOr<std::vector<state::Step>> ListLastSteps();
  tablesync::CopyContext StepContext() const;

  std::vector<source::PublishedTable> TablesToFence() const;
  absl::Status LiftTargetsFence(
      pg::Connection& target) const;  // That of an earlier cutover the other way.
  // Reads the traces that DDL leaves on the source's replicated tables.
  absl::StatusOr<std::map<Oid, std::string>> ReadSignatures();
  absl::Status BlockAsBehind(Lsn wanted);
  // For another session like `server`.
  static pg::ConnectOptions OptionsOf(const pg::Connection& server);

  Findings FindingsUnderCutoverRules() const;
  bool IsBlocked() const { return FindingsUnderCutoverRules().HasBlocker(); }

  const Options& options_;
  const CutoverOptions& cutover_;
  Servers& servers_;
  pg::Connection& source_;
  pg::Connection& target_;

  Preflight preflight_;
  Findings findings_;
  Findings lasting_findings_;              // ReadStatus() keeps these.
  std::map<Oid, std::string> signatures_;  // From before rows were compared.
  bool moves_jobs_ = false;
  Sequences sequences_;
  std::vector<Sequences::Value> values_;
  CutoverReport report_;

 private:
  std::map<Oid, catalog::Relation> relations_;
  std::map<Oid, std::string> compared_;  // With the signature at that time.
  std::vector<std::string> views_;
  std::vector<WholeTable> whole_tables_;
  Sessions sessions_;
  Findings unsent_;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_STEPS_H_
