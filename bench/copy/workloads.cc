#include "bench/copy/workloads.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/sandbox/digest.h"

namespace pgbarge::bench {
namespace {

enum class Copier { kPgbarge, kPgcopydb, kDumpAndRestore };

absl::StatusOr<pg::Connection> NewSource(const Programs& programs) {
  return sandbox::CreateDatabase(*programs.servers().source, Programs::kDatabase);
}

absl::StatusOr<pg::Connection> NewTarget(const Programs& programs) {
  return sandbox::CreateDatabase(*programs.servers().target, Programs::kDatabase);
}

absl::Status Checkpoint(pg::Connection& source, pg::Connection& target) {
  RETURN_IF_ERROR(source.Run("CHECKPOINT"));
  return target.Run("CHECKPOINT");
}

absl::Status Record(Scores& scores, const std::string& runner,
                    const absl::StatusOr<support::Cost>& cost) {
  if (cost.ok()) scores.Add(runner, *cost);
  return Annotate(cost.status(), runner);
}

absl::Status CopyOnce(const Programs& programs, Copier copier, pg::Connection& source,
                      pg::Connection& target, Scores& scores) {
  RETURN_IF_ERROR(Checkpoint(source, target));
  if (copier == Copier::kPgcopydb) return Record(scores, "pgcopydb clone", programs.Pgcopydb());
  if (copier == Copier::kDumpAndRestore) {
    return Record(scores, "pg_dump | pg_restore", programs.DumpAndRestore());
  }
  RETURN_IF_ERROR(
      Record(scores, "pgbarge replicate", programs.Pgbarge({"replicate", "--endpos=now"})));
  RETURN_IF_ERROR(Checkpoint(source, target));
  RETURN_IF_ERROR(Record(scores, "pgbarge verify", programs.Pgbarge({"verify"})));
  return programs.Pgbarge({"drop"}).status();
}

absl::StatusOr<std::string> Value(pg::Connection& server, const std::string& query) {
  ASSIGN_OR_RETURN(const pg::Result result, server.Execute(query));
  return result.front().Text(0);
}

absl::Status CheckSameValue(pg::Connection& source, pg::Connection& target, absl::string_view what,
                            const std::string& query) {
  ASSIGN_OR_RETURN(const std::string expected, Value(source, query));
  ASSIGN_OR_RETURN(const std::string actual, Value(target, query));
  if (actual == expected) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("the target's %s differ from the source's", what));
}

absl::StatusOr<Scores> CompareCopiers(const Programs& programs, pg::Connection& source,
                                      std::vector<Copier> copiers, int runs) {
  // Or else the first reader would pay for setting hint bits.
  RETURN_IF_ERROR(source.Run("VACUUM (FREEZE, ANALYZE)"));
  ASSIGN_OR_RETURN(const auto expected, sandbox::DigestTables(source));
  Scores scores;
  for (int run = 0; run < runs; ++run) {
    for (const Copier copier : copiers) {
      ASSIGN_OR_RETURN(pg::Connection target, NewTarget(programs));
      RETURN_IF_ERROR(CopyOnce(programs, copier, source, target, scores));
      RETURN_IF_ERROR(sandbox::CheckRows(expected, target));
      RETURN_IF_ERROR(
          CheckSameValue(source, target, "indexes",
                         "SELECT count(*) FROM pg_indexes WHERE schemaname = 'public'"));
    }
    // So that none always follows the same other.
    std::rotate(copiers.begin(), copiers.begin() + 1, copiers.end());
  }
  return scores;
}

absl::Status WaitForSameRows(pg::Connection& source, pg::Connection& target) {
  const Timeout timeout(absl::Minutes(1));
  absl::Status same = sandbox::CheckSameRows(source, target);
  while (absl::IsDataLoss(same) && Sleep(absl::Milliseconds(50), timeout.token()).ok()) {
    same = sandbox::CheckSameRows(source, target);
  }
  return same;
}

absl::Status CutOverOnce(const Programs& programs, bool is_running, pg::Connection& source,
                         Scores& scores) {
  ASSIGN_OR_RETURN(pg::Connection target, NewTarget(programs));
  RETURN_IF_ERROR(programs.Pgbarge({"replicate", "--endpos=now"}).status());
  RETURN_IF_ERROR(source.Run(
      "INSERT INTO drawn (value) SELECT nextval(seqrelid) FROM pg_sequence ORDER BY seqrelid"));
  std::optional<support::Process> replicate;
  if (is_running) {
    ASSIGN_OR_RETURN(replicate, programs.StartPgbarge({"replicate"}));
    RETURN_IF_ERROR(WaitForSameRows(source, target));
  } else {
    RETURN_IF_ERROR(programs.Pgbarge({"replicate", "--endpos=now"}).status());
  }
  RETURN_IF_ERROR(Checkpoint(source, target));
  RETURN_IF_ERROR(Record(scores, is_running ? "cutover, replicate running" : "cutover, alone",
                         programs.Pgbarge({"cutover"})));
  RETURN_IF_ERROR(sandbox::CheckSameRows(source, target));
  RETURN_IF_ERROR(CheckSameValue(source, target, "sequences", R"(
      SELECT array_agg(last_value ORDER BY sequencename) FROM pg_sequences
      WHERE schemaname = 'public')"));
  if (replicate) {
    RETURN_IF_ERROR(replicate->Terminate());
  }
  RETURN_IF_ERROR(programs.Pgbarge({"drop"}).status());
  // The fence outlasts the replication, and the next run writes to the same source.
  return source.Run("DROP SCHEMA pgbarge_fence CASCADE");
}

}  // namespace

absl::StatusOr<Scores> CopyLargeTable(const Programs& programs, uint64_t rows, int runs) {
  ASSIGN_OR_RETURN(pg::Connection source, NewSource(programs));
  RETURN_IF_ERROR(source.Run(absl::StrFormat(R"(
      CREATE TABLE large AS
        SELECT n AS id, n / 7.0::float8 AS val, md5(n::text) AS payload,
               timestamptz '2026-01-01' + n * interval '1 s' AS ts
        FROM generate_series(1, %d::bigint) n;
      ALTER TABLE large ADD PRIMARY KEY (id);
      CREATE INDEX ON large (payload);
      CREATE INDEX ON large (ts))",
                                             rows)));
  std::vector<Copier> copiers = {Copier::kPgbarge, Copier::kPgcopydb, Copier::kDumpAndRestore};
  if (!programs.has_pgcopydb()) std::erase(copiers, Copier::kPgcopydb);
  return CompareCopiers(programs, source, copiers, runs);
}

absl::StatusOr<Scores> CopySmallTables(const Programs& programs, uint64_t tables, int runs) {
  ASSIGN_OR_RETURN(pg::Connection source, NewSource(programs));
  for (uint64_t table = 0; table < tables; ++table) {
    RETURN_IF_ERROR(source.Run(absl::StrFormat(R"(
        CREATE TABLE small_%1$d (id int PRIMARY KEY, payload text);
        INSERT INTO small_%1$d SELECT n, md5(n || '%1$d') FROM generate_series(1, 100) n)",
                                               table)));
  }
  return CompareCopiers(programs, source, {Copier::kPgbarge, Copier::kDumpAndRestore}, runs);
}

absl::StatusOr<Scores> CutOverSequences(const Programs& programs, uint64_t sequences, int runs) {
  ASSIGN_OR_RETURN(pg::Connection source, NewSource(programs));
  // The table's key takes the first sequence.
  RETURN_IF_ERROR(source.Run("CREATE TABLE drawn (id bigserial PRIMARY KEY, value bigint)"));
  for (uint64_t sequence = 1; sequence < sequences; ++sequence) {
    RETURN_IF_ERROR(source.Run(absl::StrFormat("CREATE SEQUENCE s_%1$d START %1$d", sequence)));
  }
  Scores scores;
  for (int run = 0; run < runs; ++run) {
    for (const bool is_running : {true, false}) {
      RETURN_IF_ERROR(CutOverOnce(programs, is_running, source, scores));
    }
  }
  return scores;
}

}  // namespace pgbarge::bench
