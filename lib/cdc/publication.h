// A consumer's publication, and its stamp, which is all that the source knows of the consumer.
#ifndef PGBARGE_LIB_CDC_PUBLICATION_H_
#define PGBARGE_LIB_CDC_PUBLICATION_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/cdc/consumer.h"
#include "lib/pg/connection.h"
#include "lib/source/publications.h"

namespace pgbarge::cdc {

// The remedy wherever changes are lost to a consumer.
inline constexpr absl::string_view kStartAfresh =
    "Run pgbarge drop, and start again with a snapshot and no stored position.";

// Refuses with all that a query of source/prerequisites.h selects.
absl::Status Require(pg::Connection& source, const char* sql,
                     const std::vector<std::string>& parameters = {});

// For use while the slot is locked.
class Publication {
 public:
  // Refuses one that does not go with the slot or the options. Changes nothing.
  static absl::StatusOr<Publication> Find(pg::Connection& source, const ConsumeOptions& options,
                                          bool slot_exists);

  const std::string& name() const { return name_; }

  // Creates and fills it if that is still to do, and sees to its tables' replica identities.
  absl::Status Prepare();
  // From now on, a missing slot means that changes were missed.
  absl::Status RecordSlotExists();
  // Logs the selected tables that it lacks, unless they are in `warned`, which it adds them to.
  absl::Status WarnOfMissingTables(std::set<Oid>& warned);

 private:
  using Tables = std::vector<source::UserTable>;

  Publication(pg::Connection& source, const ConsumeOptions& options)
      : source_(source), options_(options) {}

  bool exists() const { return state_.oid != 0; }
  absl::Status CheckFits(bool slot_exists) const;
  absl::Status CheckSameSelection() const;
  absl::Status Fill();
  absl::Status Reuse();
  absl::Status MakeFull(const Tables& tables);

  pg::Connection& source_;
  const ConsumeOptions& options_;
  std::string name_;
  source::Publication state_;  // As it is or, with no OID yet, as it is to be.
  bool must_fill_ = false;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_PUBLICATION_H_
