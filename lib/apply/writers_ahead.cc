#include "lib/apply/writers_ahead.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/source/slots.h"

namespace pgbarge::apply {

Lsn WritersAhead::end() const {
  Lsn end;
  for (const state::WriterProgress& writer : writers_) end = std::max(end, writer.position);
  return end;
}

SomeChanges WritersAhead::Rest(const cdc::Changes& changes, Lsn commit_lsn) const {
  return {changes, [this, commit_lsn](const cdc::Change& change) {
            return absl::c_none_of(writers_, [&](const state::WriterProgress& writer) {
              return commit_lsn < writer.position && IsInShare(change, writer.share);
            });
          }};
}

absl::Status WritersAhead::CheckHistory(Lsn from, Lsn to, const state::Commit& commit) const {
  for (const state::WriterProgress& writer : writers_) {
    const Lsn lsn = writer.last_commit.lsn;
    if (lsn < from || lsn >= to || writer.last_commit == commit) continue;
    return Refusal(absl::StrFormat("the target has part of a transaction that committed at %s, and "
                                   "the source has no such transaction",
                                   lsn.ToString()),
                   absl::StrCat("The source was restored or replaced. ", source::kStartOver));
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::apply
