// The JSON that the `pgbarge outbox` commands print.
#ifndef PGBARGE_CMD_PGBARGE_OUTBOX_JSON_H_
#define PGBARGE_CMD_PGBARGE_OUTBOX_JSON_H_

#include <string>

#include "absl/strings/string_view.h"
#include "lib/outbox/admin.h"
#include "lib/outbox/dispatcher.h"

namespace pgbarge::cli {

// These three return one line of JSON, without a newline.
std::string JsonLine(const outbox::Event& event);
std::string JsonLine(const outbox::DeadLetter& letter);
std::string HeadersJson(const outbox::Event& event);

void PrintJson(const outbox::OutboxStatus& status);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_OUTBOX_JSON_H_
