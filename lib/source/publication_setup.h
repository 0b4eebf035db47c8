// Plans and makes the changes that a publication needs before it is read. Replicate() and Consume()
// share this, and differ only in where they store the selection and the former replica identities.
#ifndef PGBARGE_LIB_SOURCE_PUBLICATION_SETUP_H_
#define PGBARGE_LIB_SOURCE_PUBLICATION_SETUP_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lib/source/filters.h"
#include "lib/source/findings.h"
#include "lib/source/publications.h"

namespace pgbarge::source {

// Comma-separated lists of patterns, as in catalog/patterns.h. An empty `tables` selects all.
struct TablePatterns {
  std::string tables;
  std::string excluded_tables;
  Filters filters;
};

// Returns those of `candidates` whose rows `patterns` select. If `findings` is given, a pattern
// that matches nothing is a blocker. Leave it out for stored patterns, whose tables may have been
// dropped.
absl::StatusOr<std::set<Oid>> SelectTables(pg::Connection& source, const TablePatterns& patterns,
                                           std::set<Oid> candidates, Findings* findings = nullptr);

struct PublicationRequest {
  std::string name;
  std::optional<Publication> existing;
  // Set if pgbarge chooses the publication's tables, and unset if the user does.
  std::optional<TablePatterns> selection;
  bool must_fill = false;  // The selected tables have yet to be published.
  bool is_resume = false;
  bool makes_keyless_full = false;  // For --keyless=full.
  bool may_be_empty = false;
  Reader reader = Reader::kReplication;
};

struct PublicationPlan {
  std::vector<UserTable> to_publish;
  std::vector<UserTable> to_make_full;  // Tables that get REPLICA IDENTITY FULL.
  std::vector<UserTable> unpublished;   // Selected, but missing from a publication that is filled.
};

// Works out what to change, and adds to `findings` what stands in the way or would harm the
// source's application. It changes nothing, but waits for the locks on published tables.
absl::StatusOr<PublicationPlan> PlanPublication(pg::Connection& source,
                                                const PublicationRequest& request,
                                                Findings& findings);

// Checks the replica identities and owners of `tables`, which are published, or are to be if
// `request.must_fill`. Returns those that are to get REPLICA IDENTITY FULL.
absl::StatusOr<std::vector<UserTable>> CheckPublishable(pg::Connection& source,
                                                        const PublicationRequest& request,
                                                        const std::vector<UserTable>& tables,
                                                        Findings& findings);

// Carries out `plan` on a publication that exists, or finishes an earlier attempt. `store` gets the
// replica identities before they are changed, so that `pgbarge drop` can restore them.
absl::Status ApplyPublicationPlan(
    pg::Connection& source, const std::string& name, Oid oid, const PublicationPlan& plan,
    absl::FunctionRef<absl::Status(const std::vector<FormerIdentity>&)> store);

// Names `slot` in the comment of a publication that pgbarge made, so that dropping another slot
// that reads it spares the publication. Refuses if the publication is gone.
absl::Status JoinPublication(pg::Connection& source, const std::string& name, Oid oid,
                             const std::string& slot, Reader reader);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_PUBLICATION_SETUP_H_
