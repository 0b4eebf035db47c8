#include "lib/tablesync/ddl_runner.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/parallel.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/pg/tokens.h"
#include "lib/tablesync/outdated_ddl.h"

namespace pgbarge::tablesync {
namespace {

using state::Stage;
using state::Step;

bool IsParallel(Stage stage) {
  return stage == Stage::kKeys || stage == Stage::kIndexes || stage == Stage::kVacuum ||
         stage == Stage::kForeignKeys;
}

absl::Status Explain(const Step& step, const absl::Status& error) {
  absl::Status status = Annotate(
      error, absl::StrFormat("could not %s %s on the target",
                             step.stage == Stage::kVacuum ? "vacuum" : "create", step.object));
  if (status.ok() || IsInterruption(status)) return status;
  constexpr size_t kMaxQuote = 1000;
  status =
      WithDetail(status, absl::StrCat("The statement was: ", ShownSql(step).substr(0, kMaxQuote)));
  if (pg::SqlState(error) != pg::sqlstate::kInsufficientPrivilege) return status;
  if (!step.run_as.empty()) return WithHint(status, catalog::ActAsOwnerHint(step.run_as));
  return WithHint(status,
                  "The role must be a member of the roles that own the source's objects, and those "
                  "need CREATE on the database and its schemas. Or pass --no-owner and --no-acl.");
}

// Fails if this transaction has bound an object to a function or an operator that the statement,
// which it takes, does not name with its schema.
constexpr const char* kCheckBindingsSql = R"(
    DECLARE stray text := min(identity) FROM pg_depend d, pg_identify_object(refclassid, refobjid, 0)
        WHERE d.xmin = pg_current_xact_id()::xid AND schema <> 'pg_catalog'
          AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)
          AND strpos(translate(%s, '"', ''), translate(split_part(identity, '(', 1), '"', '')) = 0;
    BEGIN
        IF stray IS NULL THEN RETURN; END IF;
        RAISE 'a function needs the role''s search_path, under which the statement would use %%', stray
        USING HINT = 'Give that function a search_path of its own on the source, with ALTER FUNCTION.';
    END)";

// `sql`, which adds a foreign key, with NOT VALID at its end.
std::string WithNotValid(std::string sql) {
  const std::vector<pg::Token> tokens = pg::Tokenize(sql);
  const auto end = absl::c_find_if(tokens, [](const pg::Token& token) { return token.Is(";"); });
  return sql.insert(end == tokens.end() ? sql.size() : end->text.data() - sql.data(), " NOT VALID");
}

// The step's statements, under the rights that they need. A table's owner need not have REFERENCES
// on the other table of a foreign key, so that role only validates the key. pg_dump leaves out ONLY
// for a partitioned table, whose keys cannot be added in two steps before PostgreSQL 18.
std::string WithRights(const Step& step) {
  std::string sql = step.sql + "\n;";
  if (step.run_as.empty()) return sql;
  if (!step.creates_in.empty()) return catalog::CreateAsOwnerSql(step.run_as, step.creates_in, sql);
  const std::vector<pg::Token> tokens = pg::Tokenize(step.sql);
  const auto find = [&](absl::string_view first, absl::string_view second) {
    return absl::c_adjacent_find(tokens, [&](const pg::Token& a, const pg::Token& b) {
      return a.depth == 0 && a.Is(first) && b.Is(second);
    });
  };
  const auto key = find("FOREIGN", "KEY");
  if (key == tokens.end() || find("TABLE", "ONLY") == tokens.end()) {
    return catalog::AsOwnerSql(step.run_as, sql);
  }
  if (find("NOT", "VALID") != tokens.end()) return sql;
  const std::string table =
      step.sql.substr(0, find("ADD", "CONSTRAINT")->text.data() - step.sql.data());
  return WithNotValid(sql) +
         catalog::AsOwnerSql(step.run_as,
                             absl::StrCat(table, "VALIDATE CONSTRAINT ", std::prev(key)->text));
}

// Has `run` execute the step. pg_dump's text means what it meant on the source only under an empty
// search path. But building an index or checking rows calls the user's functions, which may rely on
// the role's. So where a name is not found, that path is tried, unless it changes the meaning.
absl::Status UnderSearchPath(const Step& step,
                             absl::FunctionRef<absl::Status(const std::string&)> run) {
  const std::string sql = WithRights(step);
  constexpr const char* kEmptyPath = "SET search_path = '';";
  absl::Status status = run(kEmptyPath + sql);
  const std::string state = pg::SqlState(status);
  if (state != pg::sqlstate::kUndefinedFunction && state != pg::sqlstate::kUndefinedTable &&
      state != pg::sqlstate::kUndefinedObject) {
    return status;
  }
  return run(absl::StrCat(
      "RESET search_path;", sql, kEmptyPath, "DO ",
      pg::QuoteLiteral(absl::StrFormat(kCheckBindingsSql, pg::QuoteLiteral(step.sql))), ";"));
}

// Runs the step and `record` in one transaction.
absl::Status Attempt(pg::Connection& target, const Step& step, const std::string& record) {
  return UnderSearchPath(step, [&](const std::string& sql) {
    while (true) {
      absl::Status status = target.Run(record + sql);
      if (!pg::LostLockWait(status)) return status;  // Two steps can deadlock.
    }
  });
}

std::string ProblemOf(const Step& step, const absl::Status& error) {
  return absl::StrFormat("%s is not %s: %s", step.object,
                         step.stage == Stage::kVacuum ? "analyzed" : "copied", FirstLine(error));
}

absl::Status GiveUp(pg::Connection& target, const Step& step, const std::string& problem) {
  LOG(WARNING) << problem;
  return target.Run(state::GiveUpStepSql(step, problem, step.sql));
}

absl::Status AddNotValid(pg::Connection& target, const Step& step, const absl::Status& violation) {
  const std::string problem = absl::StrFormat("%s is left NOT VALID, as rows break it: %s",
                                              step.object, FirstLine(violation));
  Step not_valid = step;
  not_valid.sql = WithNotValid(step.sql);
  absl::Status status = Attempt(target, not_valid, state::GiveUpStepSql(step, problem, ""));
  LOG_IF(WARNING, status.ok()) << problem;
  if (status.ok() || IsInterruption(status)) return status;
  // Before PostgreSQL 18, a partitioned table cannot have such a key.
  return GiveUp(
      target, step,
      absl::StrFormat("%s is left out, as rows break it: %s", step.object, FirstLine(violation)));
}

absl::Status RunOnce(pg::Connection& target, const Step& step) {
  if (step.stage != Stage::kVacuum) return Attempt(target, step, state::FinishStepSql(step));
  // It cannot run in a transaction, and does no harm twice.
  RETURN_IF_ERROR(target.Run("RESET search_path"));
  RETURN_IF_ERROR(target.Run(step.sql));
  return target.Run(state::FinishStepSql(step));
}

absl::Status RunStep(const CopyContext& context, pg::Connection& target, const Step& step) {
  target.ForgetWarnings();
  absl::Status status = RunOnce(target, step);
  LOG_IF(WARNING, target.HasWarned(pg::sqlstate::kPrivilegeNotGranted, "aclchk.c"))
      << "the role may not grant all of this on the target; have the owner run it: "
      << ShownSql(step);
  if (status.ok() || IsInterruption(status)) return status;
  const std::string state = pg::SqlState(status);
  if (state == pg::sqlstate::kForeignKeyViolation && step.stage == Stage::kForeignKeys) {
    return AddNotValid(target, step, status);
  }
  if (step.optional && !pg::IsServerTrouble(status)) {
    return GiveUp(target, step, ProblemOf(step, status));
  }
  ASSIGN_OR_RETURN(const bool is_outdated,
                   step.stage == Stage::kSchema ? false : IsStepOutdated(context, target, step));
  if (is_outdated) {
    LOG(WARNING) << step.object << " is left out, as the source has changed it during the copy";
    return DropStep(target, context.slot, step);
  }
  return WithHint(Explain(step, status),
                  absl::StrFormat("Remove the cause, and run again. If you create it yourself, or "
                                  "do without it, first run on the target: DELETE FROM "
                                  "pgbarge.steps WHERE id = %d;",
                                  step.id));
}

// Runs the step and `record` within a transaction that has the savepoint "step".
absl::Status TryStep(pg::Connection& target, const Step& step, const std::string& record = "") {
  return UnderSearchPath(step, [&](const std::string& sql) {
    absl::Status status = target.Run(record + sql + "RELEASE step; SAVEPOINT step");
    if (status.ok() || IsInterruption(status)) return status;
    RETURN_IF_ERROR(target.Run("ROLLBACK TO step"));
    return status;
  });
}

// pg_dump does not know of every dependency, so a round may lack an object that a step needs.
bool MayLackAnObject(const absl::Status& error) {
  constexpr auto kStates = std::to_array<absl::string_view>(
      {pg::sqlstate::kUndefinedTable, pg::sqlstate::kUndefinedFunction,
       pg::sqlstate::kUndefinedObject, pg::sqlstate::kUndefinedColumn,
       pg::sqlstate::kObjectNotInPrerequisiteState, "3F000" /* no such schema */,
       "42830" /* no key for a foreign key */});
  return absl::c_linear_search(kStates, pg::SqlState(error));
}

// Parallel workers do more work in all, so a step gets them only where it is more than one
// connection's share of its stage.
std::string WorkersSql(size_t connections, uint64_t size, uint64_t total) {
  const double share = static_cast<double>(size) / static_cast<double>(total + 1);
  return absl::StrFormat(R"(
      SELECT pg_catalog.set_config(name, least(reset_val::int, %d)::text, false)
      FROM pg_catalog.pg_settings WHERE name = 'max_parallel_maintenance_workers')",
                         static_cast<int>(share * static_cast<double>(connections)));
}

absl::Status RunStage(const CopyContext& context, std::vector<const Step*> steps) {
  const bool is_parallel = IsParallel(steps.front()->stage);
  std::map<Oid, uint64_t> sizes;
  context.copy_progress->With([&](const CopyProgress::Totals& totals) {
    for (const auto& [oid, table] : totals.tables) sizes[oid] = table.counts.size;
  });
  uint64_t total = 0;
  for (const Step* step : steps) total += sizes[step->table];
  // The largest tables go first, so that no long step is left to run alone.
  if (is_parallel) {
    absl::c_stable_sort(
        steps, [&](const Step* a, const Step* b) { return sizes[a->table] > sizes[b->table]; });
  }
  std::atomic<size_t> next = 0;
  const size_t connections = is_parallel ? std::min(context.connections, steps.size()) : 1;
  const auto connect = [&](const std::stop_token& stop) { return context.ConnectToTarget(stop); };
  return RunOnConnections(connections, context.target.stop, connect, [&](pg::Connection& target) {
    std::string workers;
    for (size_t i = next++; i < steps.size(); i = next++) {
      const std::string wanted = WorkersSql(context.connections, sizes.at(steps[i]->table), total);
      if (total > 0 && std::exchange(workers, wanted) != wanted) {
        RETURN_IF_ERROR(target.Run(workers));
      }
      RETURN_IF_ERROR(RunStep(context, target, *steps[i]));
      context.copy_progress->With([](CopyProgress::Totals& totals) { ++totals.steps_done; });
    }
    return absl::OkStatus();
  });
}

}  // namespace

std::string ShownSql(const Step& step) {
  return pg::HideSecrets(absl::StripAsciiWhitespace(step.sql));
}

Step VacuumStep(Oid oid, const catalog::TableName& name, bool is_partitioned) {
  return {.stage = Stage::kVacuum,
          .object = "table " + name.Unquoted(),
          .table = oid,
          .sql = (is_partitioned ? "ANALYZE " : "VACUUM ANALYZE ") + name.Quoted(),
          // It may have a foreign partition, on a server that the target cannot reach.
          .optional = is_partitioned};
}

absl::StatusOr<std::map<size_t, std::string>> DryRun(const CopyContext& context,
                                                     const SchemaPlan& plan,
                                                     const std::string& first_sql,
                                                     Rehearsal rehearsal) {
  std::map<size_t, std::string> problems;
  if (plan.steps.empty() && first_sql.empty()) return problems;
  ASSIGN_OR_RETURN(pg::Connection target, context.ConnectToTarget(context.target.stop));
  // A table comes with a TOAST table, types and indexes, each with a lock.
  ASSIGN_OR_RETURN(const pg::Result room, target.Query(R"(
      SELECT least(500, current_setting('max_locks_per_transaction')::int
                        * current_setting('max_connections')::int / 12))",
                                                       {}));
  const auto rounds = PlanRounds(plan, room.front().Int(0), rehearsal);
  for (const std::set<size_t>& round : rounds) {
    RETURN_IF_ERROR(
        target.Run("BEGIN; SET LOCAL lock_timeout = '5s';" + first_sql + "; SAVEPOINT step"));
    for (const size_t index : round) {
      const Step& step = plan.steps[index];
      const absl::Status tried = TryStep(target, step);
      if (tried.ok() || (&round != &rounds.front() && MayLackAnObject(tried))) continue;
      if (step.optional && !IsInterruption(tried)) {
        problems[index] = ProblemOf(step, tried);
        continue;
      }
      return WithHint(Explain(step, tried),
                      "What the target has already is left as it is, so you can also "
                      "create this object there yourself.");
    }
    RETURN_IF_ERROR(target.Run("ROLLBACK"));
  }
  return problems;
}

absl::Status RunInOpenTransaction(pg::Connection& target, const std::vector<Step>& steps) {
  RETURN_IF_ERROR(target.Run("SAVEPOINT step"));
  for (const Step& step : steps) {
    RETURN_IF_ERROR(Explain(step, TryStep(target, step, state::FinishStepSql(step))));
  }
  return absl::OkStatus();
}

absl::Status RunSteps(const CopyContext& context, const std::vector<Step>& steps, Stage first,
                      Stage last) {
  std::map<Stage, std::vector<const Step*>> stages;
  for (const Step& step : steps) {
    if (step.stage >= first && step.stage <= last && step.problem.empty()) {
      stages[step.stage].push_back(&step);
    }
  }
  for (auto& [stage, of_stage] : stages) {
    RETURN_IF_ERROR(RunStage(context, std::move(of_stage)));
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::tablesync
