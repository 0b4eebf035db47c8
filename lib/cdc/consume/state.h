// What a consumer remembers from one run to the next. It has no target database, so the source
// keeps that for it (record.h).
#ifndef PGBARGE_LIB_CDC_CONSUME_STATE_H_
#define PGBARGE_LIB_CDC_CONSUME_STATE_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/cdc/consumer.h"
#include "lib/source/table_survey.h"

namespace pgbarge::cdc {

// The hint of every error which says that a consumer has missed changes.
inline constexpr absl::string_view kStartAfresh =
    "Run pgbarge drop, and start again with a snapshot and no stored position.";

struct ConsumerState {
  // It is stored as JSON, so a key's meaning must not change.
  static absl::StatusOr<ConsumerState> Parse(absl::string_view text);
  std::string ToString() const;

  std::string publication;
  Oid publication_oid = 0;
  std::string publication_xmin;
  std::vector<source::PublishedObject> members;

  Ddl ddl = Ddl::kOff;
  Oid capture_table = 0;  // As in capture::Installation, or 0 without capture.
  Lsn capture_lsn;        // Capture's records can be read from here on.

  // The sink has made all up to here durable, which may be beyond the slot's own LSN.
  Lsn position;
  bool owes_snapshot = false;  // No part of a snapshot that was begun is durable.

  // The published leaf tables as they were last seen, by OID. The sink has all their rows, or else
  // their `sent_as` is in `pending`.
  std::map<Oid, source::SurveyedTable> tables;
  uint64_t horizon = 0;  // As in the survey that `tables` is from.
  std::map<Oid, Sync> pending;
  // The names under which the sink may have the rows of a table that has lost that name, each with
  // the table's OID, oldest first.
  std::vector<std::pair<catalog::TableName, Oid>> former_names;
  std::set<Oid> left_out;  // Selected tables that the user has accepted to do without.
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CONSUME_STATE_H_
