// Carries out the plan of a start that has passed its checks, up to the copy of the tables.
#ifndef PGBARGE_LIB_REPLICATOR_SETUP_START_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_START_H_

#include "lib/replicator/setup/add_tables.h"

namespace pgbarge::replicator {

// Makes the `changes` to the plan's publication, and has the target remember the replica identities
// that they replace.
absl::Status PublishTables(Servers& servers, const StartPlan& plan,
                           const source::PublicationPlan& changes);

// Makes the first start, and returns the stored progress. It records the intent on the target, then
// creates the publication, sets replica identities, fills the publication, installs capture and
// creates the slot, and last stores the slot's LSN. After a crash in between, the next call goes
// on, or Drop() undoes it.
absl::StatusOr<state::Progress> SetUp(const Options& options, Servers& servers,
                                      const AddedTables& added, const Facts& facts,
                                      StartPlan& plan);

// Upgrades schema pgbarge to this release's format, and returns the stored progress once it is on
// disk and no earlier session can move it.
absl::StatusOr<state::Progress> PrepareToResume(pg::Connection& target, const std::string& slot);

// Records the added tables and the source's present timeline, and then publishes those tables. It
// starts or ends capture as the plan says. Call PrepareToResume() first.
absl::Status Resume(const Options& options, Servers& servers, const AddedTables& added,
                    const Facts& facts, StartPlan& plan);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_START_H_
