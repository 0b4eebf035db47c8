// Keeps a consumer's state on the source, in the record of its slot (source/slot_record.h).
//
// That is the comment of an empty publication. A role that may create none gets a physical slot
// that holds no WAL. Its name has room only for the publication, whether a snapshot is owed, and a
// transaction ID since which any DDL has to be looked into.
#ifndef PGBARGE_LIB_CDC_CONSUME_RECORD_H_
#define PGBARGE_LIB_CDC_CONSUME_RECORD_H_

#include <map>
#include <optional>
#include <set>
#include <string>

#include "lib/cdc/consume/state.h"

namespace pgbarge::cdc {

using Publications = std::map<std::string, source::Publication>;

class Record {
 public:
  // Finds the record of `slot`, if there is one. Changes nothing.
  static absl::StatusOr<Record> Find(pg::Connection& source, const std::string& slot,
                                     const Publications& publications);

  bool exists() const { return has_publication_ || !marker_.empty(); }
  // Whether Save() keeps all of the state.
  bool can_keep_all() const { return has_publication_ || may_create_publication_; }

  // Stores `state`, having added to it the requests that wait.
  absl::Status Save(pg::Connection& source);
  absl::StatusOr<bool> HasRequests(pg::Connection& source) const;
  // Leaves a request to send `tables` again. Unlike Save(), it needs no lock on the slot.
  absl::Status Request(pg::Connection& source, const std::set<Oid>& tables) const;

  ConsumerState state;
  bool has_tables = false;  // Whether `state.tables` and `state.members` are known.
  bool is_unsaved = false;  // Whoever changes `state` sets this, and clears it after Save().
  bool has_slot = false;    // Whether the slot was created, so that it is lost if it is missing.

 private:
  absl::Status Edit(pg::Connection& source,
                    absl::FunctionRef<void(source::PublicationComment&)> edit) const;
  absl::Status ReplaceMarker(pg::Connection& source, const std::string& name);

  std::string slot_;
  bool has_publication_ = false;
  bool may_create_publication_ = false;
  std::string marker_;  // The name of the physical slot.
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CONSUME_RECORD_H_
