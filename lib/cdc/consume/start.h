// The checks before Consume() reads a slot, which Check() and Inspect() make too.
#ifndef PGBARGE_LIB_CDC_CONSUME_START_H_
#define PGBARGE_LIB_CDC_CONSUME_START_H_

#include <optional>
#include <string>

#include "lib/capture/capture.h"
#include "lib/cdc/consume/record.h"
#include "lib/cdc/stream.h"
#include "lib/source/publication_setup.h"
#include "lib/source/resume_checks.h"
#include "lib/source/slots.h"

namespace pgbarge::cdc {

struct ConsumerPlan {
  // Whether the tables of the outbox are left out, as nobody has named them.
  bool leaves_out_outbox() const;
  // The patterns by which pgbarge's own publication gains tables. Unset for any other.
  std::optional<source::TablePatterns> selection() const;
  // What to compare the publication's members with.
  source::KnownPublication known_publication() const;

  std::optional<source::Slot> slot;
  Record record;
  source::PublicationRequest publication;
  source::PublicationPlan changes;
  capture::Installation capture;
  bool captures = false;  // Whether capture is to be used.
  bool takes_snapshot = false;
};

// Connects to the source, and sets the encoding in `stream` to the one that it can send.
absl::StatusOr<pg::Connection> ConnectAsConsumer(StreamOptions& stream,
                                                 const std::stop_token& stop);

// How the refusals of lib/source address a consumer.
source::ReaderWording SinkWording();
// The error for a publication whose options have changed.
absl::Status PublicationAltered(const std::string& name);

// Refuses unless `slot` can still send all that follows `position`, which may be 0/0.
absl::Status CheckNothingMissed(const std::string& name, const std::optional<source::Slot>& slot,
                                Lsn position);

// Finds what the source has of the consumer, and changes nothing. If that adds a blocker to
// `findings`, the plan may be incomplete.
absl::StatusOr<ConsumerPlan> PlanConsumer(pg::Connection& source, const ConsumeOptions& options,
                                          source::Findings& findings);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CONSUME_START_H_
