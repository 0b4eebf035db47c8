// Turns a line of the input of `pgbarge outbox publish` into a message.
#ifndef PGBARGE_CMD_PGBARGE_OUTBOX_EVENT_LINE_H_
#define PGBARGE_CMD_PGBARGE_OUTBOX_EVENT_LINE_H_

#include <string>

#include "absl/status/statusor.h"
#include "lib/outbox/publisher.h"

namespace pgbarge::cli {

enum class InputFormat {
  kLines,   // Each line is a payload, and none may be the beginning of a longer JSON value.
  kText,    // Each line is a payload, whatever it holds.
  kEvents,  // Each line is a JSON object with the fields of a message.
};

// `defaults` has what the line does not say.
absl::StatusOr<outbox::Message> ParseEventLine(std::string line, InputFormat format,
                                               outbox::Message defaults);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_OUTBOX_EVENT_LINE_H_
