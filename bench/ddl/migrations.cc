#include "bench/ddl/migrations.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "bench/harness/statistics.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::bench {
namespace {

absl::StatusOr<double> Milliseconds(absl::FunctionRef<absl::Status()> work) {
  const absl::Time start = MonotonicNow();
  RETURN_IF_ERROR(work());
  return absl::ToDoubleMilliseconds(MonotonicNow() - start);
}

// Two equal databases on the source, of which one is replicated.
class Twins {
 public:
  static absl::StatusOr<Twins> Create(const Programs& programs,
                                      const std::vector<std::string>& statements) {
    const sandbox::ClusterPair& servers = programs.servers();
    ASSIGN_OR_RETURN(auto plain, sandbox::CreateDatabase(*servers.source, "plain"));
    ASSIGN_OR_RETURN(auto source, sandbox::CreateDatabase(*servers.source, Programs::kDatabase));
    ASSIGN_OR_RETURN(auto target, sandbox::CreateDatabase(*servers.target, Programs::kDatabase));
    for (pg::Connection* database : {&plain, &source}) {
      for (const std::string& statement : statements) RETURN_IF_ERROR(database->Run(statement));
      RETURN_IF_ERROR(database->Run("VACUUM (FREEZE, ANALYZE)"));
    }
    RETURN_IF_ERROR(programs.Pgbarge({"replicate", "--ddl=require", "--endpos=now"}).status());
    return Twins(programs, std::move(plain), std::move(source), std::move(target));
  }

  // Runs each statement in a transaction of its own, on both databases in turn, and then applies
  // them all. Returns the mean times of one.
  absl::StatusOr<DdlTimes> Run(const std::vector<std::string>& statements) {
    ASSIGN_OR_RETURN(const double start, CatchUp());
    RETURN_IF_ERROR(source_.Run("CHECKPOINT"));
    const auto count = static_cast<double>(statements.size());
    DdlTimes times;
    // Whichever goes first, after the checkpoint too, may pay for both.
    bool is_plain_first = ++calls_ % 2 == 0;
    for (const std::string& statement : statements) {
      is_plain_first = !is_plain_first;
      for (const bool is_plain : {is_plain_first, !is_plain_first}) {
        pg::Connection& database = is_plain ? plain_ : source_;
        ASSIGN_OR_RETURN(const double time, Milliseconds([&] { return database.Run(statement); }));
        (is_plain ? times.plain : times.captured) += time / count;
      }
    }
    ASSIGN_OR_RETURN(const double applied, CatchUp());
    times.applied = std::max(0.0, applied - start) / count;
    return times;
  }

  absl::Status Finish() {
    RETURN_IF_ERROR(sandbox::CheckSameRows(source_, target_));
    return programs_->Pgbarge({"drop"}).status();
  }

 private:
  Twins(const Programs& programs, pg::Connection plain, pg::Connection source,
        pg::Connection target)
      : programs_(&programs),
        plain_(std::move(plain)),
        source_(std::move(source)),
        target_(std::move(target)) {}

  absl::StatusOr<double> CatchUp() {
    return Milliseconds([&] { return programs_->Pgbarge({"replicate", "--endpos=now"}).status(); });
  }

  const Programs* programs_;
  pg::Connection plain_;
  pg::Connection source_;
  pg::Connection target_;
  int calls_ = 0;
};

// Returns `count` statements, in which $0 is a number from `first` on, and $1 is the next one.
std::vector<std::string> Numbered(absl::string_view statement, uint64_t first, uint64_t count) {
  std::vector<std::string> statements;
  statements.reserve(count);
  for (uint64_t i = first; i < first + count; ++i) {
    statements.push_back(absl::Substitute(statement, i, i + 1));
  }
  return statements;
}

DdlTimes Medians(std::string command, const std::vector<DdlTimes>& runs, double factor = 1) {
  const auto median = [&](double DdlTimes::*member) {
    std::vector<double> values;
    values.reserve(runs.size());
    for (const DdlTimes& run : runs) values.push_back(run.*member);
    return factor * Median(std::move(values));
  };
  return {std::move(command), median(&DdlTimes::plain), median(&DdlTimes::captured),
          median(&DdlTimes::applied)};
}

}  // namespace

absl::StatusOr<std::vector<DdlTimes>> TimeSmallCommands(const Programs& programs, uint64_t tables,
                                                        int runs) {
  constexpr const char* kCreate =
      "CREATE TABLE t$0 (id bigserial PRIMARY KEY, name text NOT NULL, at timestamptz)";
  const uint64_t each_run = std::max<uint64_t>(1, std::min<uint64_t>(tables / 4, 50));
  ASSIGN_OR_RETURN(Twins twins, Twins::Create(programs, Numbered(kCreate, 0, tables)));
  const std::vector<std::pair<const char*, const char*>> commands = {
      {"CREATE TABLE", kCreate},
      {"ALTER TABLE ... ADD COLUMN", "ALTER TABLE t$0 ADD note text DEFAULT 'none'"},
      {"CREATE INDEX", "CREATE INDEX ON t$0 (at)"},
      {"DROP TABLE", "DROP TABLE t$0"}};
  std::vector<std::vector<DdlTimes>> times(commands.size());
  for (int run = 0; run < runs; ++run) {
    for (size_t i = 0; i < commands.size(); ++i) {
      ASSIGN_OR_RETURN(times[i].emplace_back(),
                       twins.Run(Numbered(commands[i].second, tables, each_run)));
    }
  }
  RETURN_IF_ERROR(twins.Finish());
  std::vector<DdlTimes> medians;
  medians.reserve(commands.size());
  for (size_t i = 0; i < commands.size(); ++i) {
    medians.push_back(Medians(absl::StrCat(commands[i].first, ", ", tables, " tables"), times[i]));
  }
  return medians;
}

absl::StatusOr<std::vector<DdlTimes>> TimeRewrite(const Programs& programs, uint64_t rows,
                                                  int runs) {
  ASSIGN_OR_RETURN(Twins twins,
                   Twins::Create(programs, {"CREATE TABLE t (id int PRIMARY KEY, name text)",
                                            absl::StrCat("INSERT INTO t SELECT i, md5(i::text) "
                                                         "FROM generate_series(1, ",
                                                         rows, ") i")}));
  std::vector<DdlTimes> times;
  for (int run = 0; run < runs; ++run) {
    ASSIGN_OR_RETURN(times.emplace_back(), twins.Run({"ALTER TABLE t ALTER id TYPE bigint",
                                                      "ALTER TABLE t ALTER id TYPE int"}));
  }
  RETURN_IF_ERROR(twins.Finish());
  return std::vector{Medians(absl::StrCat("ALTER TABLE ... TYPE, ", rows, " rows"), times)};
}

absl::StatusOr<std::vector<DdlTimes>> TimePartitions(const Programs& programs, uint64_t partitions,
                                                     int runs) {
  std::vector<DdlTimes> times;
  for (int run = 0; run < runs; ++run) {
    ASSIGN_OR_RETURN(Twins twins,
                     Twins::Create(programs, {"CREATE TABLE t (day int PRIMARY KEY, name text) "
                                              "PARTITION BY RANGE (day)"}));
    ASSIGN_OR_RETURN(
        times.emplace_back(),
        twins.Run(Numbered("CREATE TABLE t$0 PARTITION OF t FOR VALUES FROM ($0) TO ($1)", 0,
                           partitions)));
    RETURN_IF_ERROR(twins.Finish());
  }
  return std::vector{
      Medians(absl::StrCat(partitions, " partitions"), times, static_cast<double>(partitions))};
}

}  // namespace pgbarge::bench
