#include "lib/replicator/cutover/standby.h"

#include <optional>
#include <string>

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "proto_decode/lsn.h"

namespace pgbarge::replicator {
namespace {

// Each message from the primary says where its WAL ends. Without pg_read_all_stats, all but the
// process ID is NULL.
constexpr const char* kReceiverSql = R"(
    SELECT pg_is_in_recovery(), pg_last_wal_replay_lsn() - '0/0', pid IS NOT NULL AND status IS NULL,
           CASE status WHEN 'streaming' THEN last_msg_send_time END,
           greatest(latest_end_lsn, written_lsn) - '0/0'
    FROM (SELECT) always LEFT JOIN pg_stat_wal_receiver ON true)";

}  // namespace

absl::Status WaitForReplay(pg::Connection& source, absl::Duration timeout, Findings& findings) {
  const absl::Time deadline = MonotonicNow() + timeout;
  const auto block = [&](absl::string_view problem, absl::string_view hint) {
    findings.Block("standby_behind", "source",
                   Refusal(absl::StrCat("the source is a standby, and may lack its primary's last "
                                        "commits: ",
                                        problem),
                           hint));
    return absl::OkStatus();
  };
  std::string first_message;
  std::optional<Lsn> primary_end;
  while (true) {
    ASSIGN_OR_RETURN(const pg::Result result, source.Query(kReceiverSql, {}));
    const pg::Row row = result.front();
    if (!row.Bool(0)) return absl::OkStatus();
    if (row.Bool(2)) {
      return block("the role may not see how far it has come", "Grant the role pg_read_all_stats.");
    }
    if (first_message.empty()) {
      first_message = row.Text(3);
      LOG_IF(INFO, !first_message.empty()) << "waiting for the standby to hear from its primary";
    } else if (!primary_end && !row.IsNull(3) && row.Text(3) != first_message) {
      primary_end = Lsn(row.Int(4));
    }
    const Lsn replayed(row.Int(1));
    if (primary_end && replayed >= *primary_end) return absl::OkStatus();
    if (MonotonicNow() > deadline) {
      return block(primary_end ? absl::StrFormat("it has replayed up to %s, of %s",
                                                 replayed.ToString(), primary_end->ToString())
                               : "it has not heard from its primary",
                   "See that it streams and replays. An idle primary is heard only after half of "
                   "wal_receiver_timeout, which --timeout must allow for.");
    }
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(50), source.stop()));
  }
}

}  // namespace pgbarge::replicator
