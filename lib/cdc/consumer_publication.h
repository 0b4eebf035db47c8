// The publication of a Consume() call. A consumer has no target database, so the publication's
// comment stores its selection of tables and the replica identities that it changed.
#ifndef PGBARGE_LIB_CDC_CONSUMER_PUBLICATION_H_
#define PGBARGE_LIB_CDC_CONSUMER_PUBLICATION_H_

#include <string>

#include "absl/status/statusor.h"
#include "lib/cdc/consumer.h"
#include "lib/source/publication_setup.h"

namespace pgbarge::cdc {

// The hint of every error which says that a consumer has missed changes.
inline constexpr absl::string_view kStartAfresh =
    "Run pgbarge drop, and start again with a snapshot and no stored position.";

// Finds the publication that goes with the slot, and refuses one that does not fit `options`.
// Changes nothing. The caller must hold the slot's lock.
absl::StatusOr<source::PublicationRequest> FindPublication(pg::Connection& source,
                                                           const ConsumeOptions& options,
                                                           bool slot_exists);

// Creates and fills the publication where that is still to do, and sets the replica identities
// that --keyless asks for. Afterwards `request.existing` is set.
absl::Status PreparePublication(pg::Connection& source, const std::string& slot,
                                source::PublicationRequest& request);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CONSUMER_PUBLICATION_H_
