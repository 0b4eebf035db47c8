// The changes that Consume() makes on the source before it reads the slot.
#ifndef PGBARGE_LIB_CDC_CONSUME_SET_UP_H_
#define PGBARGE_LIB_CDC_CONSUME_SET_UP_H_

#include "lib/cdc/consume/start.h"

namespace pgbarge::cdc {

// Creates what is missing of the publication, capture, the record and the slot, and brings the
// state in `plan` up to date. The caller must hold the slot's lock. After a failure, another plan
// finishes the job.
absl::Status SetUpConsumer(pg::Connection& source, const ConsumeOptions& options,
                           ConsumerPlan& plan);

// Publishes `changes.to_publish` in the plan's publication, and sets the replica identities. The
// publication's comment keeps the former ones, if it is pgbarge's own.
absl::Status ApplyChanges(pg::Connection& source, const ConsumerPlan& plan,
                          const source::PublicationPlan& changes);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CONSUME_SET_UP_H_
