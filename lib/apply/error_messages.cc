#include "lib/apply/error_messages.h"

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/pg/error.h"
#include "lib/state/fail.h"

namespace pgbarge::apply {
namespace {

constexpr absl::string_view kStoppedAtPayload = "pgbarge/stopped_at";
constexpr absl::string_view kTablePayload = "pgbarge/table";

absl::string_view RemedyFor(const absl::Status& error) {
  if (pg::SqlState(error) == state::kRowsOfOthers) {
    return "Delete this source's rows there, and skip the transaction. Or say which rows are this "
           "source's, with --shared-by and --reselect.";
  }
  return pg::SqlState(error) == pg::sqlstate::kInsufficientPrivilege
             ? "Give the role that privilege on the target, then run again. pgbarge check prints "
               "the SQL."
             : "Remove the cause on the target, then run again.";
}

std::string RowName(const TablePlan& plan, const std::string& key) {
  return absl::StrCat("table ", plan.target.name.ToString(), key.empty() ? "" : ", key " + key);
}

absl::Status Conflict(bool is_insert, const std::string& row, const absl::Status& cause) {
  const std::string conflict =
      absl::StrFormat("conflict %s on %s", is_insert ? "insert_exists" : "update_exists", row);
  return WithHint(WithCode(Annotate(cause, conflict), absl::StatusCode::kAlreadyExists),
                  "Delete or change the target's row, then run again.");
}

}  // namespace

absl::Status ExplainFailure(const Operation& operation, const std::string& key,
                            const absl::Status& error) {
  if (absl::IsAlreadyExists(error)) return error;
  if (operation.plan == nullptr) {
    const Barrier& barrier = *operation.barrier;
    return WithHint(
        Annotate(error, barrier.statements.empty() ? "could not check deferrable constraints"
                                                   : "the target rejects " + barrier.description),
        RemedyFor(error));
  }
  const std::string row = RowName(*operation.plan, key);
  if (RetryOf(error) == Retry::kWithConflictHandling) {
    return absl::UnavailableError(absl::StrCat("another session is changing ", row));
  }
  const std::string state = pg::SqlState(error);
  const bool is_insert = operation.kind == Operation::Kind::kInsert;
  if (state == pg::sqlstate::kUniqueViolation || state == pg::sqlstate::kExclusionViolation) {
    return Conflict(is_insert, row, error);
  }
  if (operation.plan->binary && pg::MayRefuseBinary(error)) {
    return NeedsRetry(Retry::kInText, absl::StrCat("the target refuses a binary value of table ",
                                                   operation.plan->target.name.ToString()));
  }
  const char* verb =
      is_insert ? "INSERT" : (operation.kind == Operation::Kind::kUpdate ? "UPDATE" : "DELETE");
  const absl::Status status = Annotate(error, absl::StrFormat("cannot apply %s to %s", verb, row));
  const bool is_about_owner =
      operation.plan->runs_as_owner && state == pg::sqlstate::kInsufficientPrivilege;
  return is_about_owner
             ? WithHint(status,
                        catalog::ActAsOwnerHint(operation.plan->target.owner.role) +
                            " The owner needs the privileges that the change and the code use.")
             : WithHint(status, RemedyFor(error));
}

absl::Status ExplainDeferredConflict(const TablePlan& plan, const pg::Row& conflict,
                                     OnConflict on_conflict) {
  absl::Status cause = absl::AlreadyExistsError(
      absl::StrFormat("the row violates deferrable constraint \"%s\"", conflict.Text(2)));
  if (on_conflict != OnConflict::kStop) {
    cause = WithDetail(cause,
                       "At a deferrable constraint, --on-conflict can neither undo an update, nor "
                       "choose between two rows of one transaction.");
  }
  return Conflict(conflict.Bool(0), RowName(plan, plan.key.empty() ? "" : conflict.Text(1)), cause);
}

absl::Status ExplainServerTrouble(Lsn commit_lsn, const absl::Status& error) {
  return WithHint(Annotate(error, absl::StrFormat("the target's server could not write the source "
                                                  "transaction that committed at %s",
                                                  commit_lsn.ToString())),
                  "The rows are not at fault, and nothing is lost. Give the server what it lacks, "
                  "or repair it, then run again.");
}

absl::Status StoppedAt(Lsn commit_lsn, const absl::Status& rejection) {
  absl::Status status =
      WithDetail(rejection, absl::StrFormat("The source transaction committed at %s. All before it "
                                            "is applied, and nothing of it.",
                                            commit_lsn.ToString()));
  status.SetPayload(kStoppedAtPayload, absl::Cord(commit_lsn.ToString()));
  return status;
}

std::optional<Lsn> StoppedAtLsn(const absl::Status& status) {
  const absl::StatusOr<Lsn> lsn =
      Lsn::Parse(std::string(status.GetPayload(kStoppedAtPayload).value_or(absl::Cord())));
  return lsn.ok() ? std::optional(*lsn) : std::nullopt;
}

absl::Status WithRejectedTable(absl::Status status, const Operation& operation) {
  if (operation.table != nullptr) {
    status.SetPayload(kTablePayload, absl::Cord(absl::StrCat(operation.table->oid)));
  }
  return status;
}

Oid RejectedTable(const absl::Status& status) {
  const std::string text(status.GetPayload(kTablePayload).value_or(absl::Cord()));
  Oid table = 0;
  return absl::SimpleAtoi(text, &table) ? table : 0;
}

}  // namespace pgbarge::apply
