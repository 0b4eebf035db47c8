// Checks that a source can still send exactly the changes that follow a reader's LSN. The server
// makes none of these checks itself.
#ifndef PGBARGE_LIB_SOURCE_RESUME_CHECKS_H_
#define PGBARGE_LIB_SOURCE_RESUME_CHECKS_H_

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/source/findings.h"
#include "lib/source/publications.h"
#include "lib/source/system_identity.h"

namespace pgbarge::source {

// The words with which a refusal addresses one kind of reader.
struct ReaderWording {
  std::string name;        // "the target" or "the sink".
  std::string start_over;  // The remedy for lost changes, as a sentence.
  // Says how to go on although these objects, by their PublishedObject::oid, left the publication.
  std::function<std::string(const std::set<Oid>&)> how_to_accept;
};

struct WalEnd {
  Lsn lsn;  // Flushed on a primary, and replayed on a standby.
  bool is_standby = false;
};

absl::StatusOr<WalEnd> ReadWalEnd(pg::Connection& source);

// Returns the error for a source that lacks changes that the reader has.
absl::Status Diverged(const ReaderWording& reader, absl::string_view evidence);

// Refuses unless the source's WAL contains `lsn`, which was read since the server had timeline
// `followed` and start time `started`. The error is Unavailable for a standby that has yet to
// replay that far. No I/O.
absl::Status CheckWalContains(const SystemIdentity& source, const WalEnd& end,
                              const Timeline& followed, const std::string& started, Lsn lsn,
                              const ReaderWording& reader);

// A publication as its reader has last seen it.
struct KnownPublication {
  std::string name;
  Oid oid = 0;
  std::string xmin;                      // As in Publication.
  bool is_own = false;                   // pgbarge made it, from a selection of tables.
  std::vector<PublishedObject> members;  // Also those that have been dropped since.
  // A table may be dropped, created again and added, without counting as put back.
  bool may_recreate = false;
  // Capture adds tables to it and takes them out, and tells the reader in its records.
  bool is_kept_by_capture = false;
};

// Adds a blocker for each table or schema that has left the publication but still exists, or that
// was put back. Returns the members to remember from now on.
absl::StatusOr<std::vector<PublishedObject>> CompareMembers(
    pg::Connection& source, const KnownPublication& known,
    const std::vector<PublishedObject>& current, const ReaderWording& reader, Findings& findings);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_RESUME_CHECKS_H_
