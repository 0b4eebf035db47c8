#include "lib/state/writers.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::state {
namespace {

constexpr const char* kWritersKeySql = "hashtextextended('pgbarge writers ' || $1, 0)";

std::set<Oid> ParseOids(const std::string& array) {
  const std::vector<std::string> items =
      absl::StrSplit(array, absl::ByAnyChar("{,}"), absl::SkipEmpty());
  return CollectSet(items, [](const std::string& item) -> Oid { return std::stoul(item); });
}

}  // namespace

pg::Request SaveWriterProgressRequest(const std::string& slot, const WriterProgress& progress) {
  const Share& share = progress.share;
  return {.sql = absl::StrCat(R"(
      INSERT INTO pgbarge.writers
      SELECT $1::text, $2, $3, $4, $5, $6, $7, $8 FROM pg_advisory_xact_lock_shared()",
                              kWritersKeySql, R"()
      ON CONFLICT (slot, writer) DO UPDATE
      SET (writers, whole_tables, split_tables, lsn, last_commit_lsn, last_commit_time) =
          ($3, $4, $5, $6, $7, $8))"),
          .parameters = {slot, absl::StrCat(share.writer), absl::StrCat(share.writers),
                         pg::ArrayLiteral(share.whole_tables), pg::ArrayLiteral(share.split_tables),
                         progress.position.ToString(), progress.last_commit.lsn.ToString(),
                         absl::FormatTime(progress.last_commit.time, absl::UTCTimeZone())},
          .name = "pgbarge_save_writer"};
}

absl::StatusOr<std::vector<WriterProgress>> FindWritersAhead(pg::Connection& target,
                                                             const std::string& slot) {
  ASSIGN_OR_RETURN(
      const std::vector<pg::Result> results,
      target.QueryAll({{absl::StrCat("SELECT pg_advisory_xact_lock(", kWritersKeySql, ")"), {slot}},
                       {R"(
      SELECT writer, writers, whole_tables, split_tables, w.lsn - '0/0', w.last_commit_lsn - '0/0',
             (extract(epoch FROM w.last_commit_time) * 1000000)::int8
      FROM pgbarge.writers w JOIN pgbarge.progress p USING (slot)
      WHERE slot = $1 AND w.lsn > p.lsn)",
                        {slot}}}));
  return Collect(results[1].rows(), [](const pg::Row& row) {
    return WriterProgress{
        .share = {.writer = static_cast<size_t>(row.Int(0)),
                  .writers = static_cast<size_t>(row.Int(1)),
                  .whole_tables = ParseOids(row.Text(2)),
                  .split_tables = ParseOids(row.Text(3))},
        .position = Lsn(row.Int(4)),
        .last_commit = {.lsn = Lsn(row.Int(5)), .time = absl::FromUnixMicros(row.Int(6))}};
  });
}

}  // namespace pgbarge::state
