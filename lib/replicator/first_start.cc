#include "lib/replicator/first_start.h"

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight.h"
#include "lib/state/schema.h"

namespace pgbarge::replicator {
namespace {

// What this start has made or, where it was cut off, may have made.
struct Made {
  bool schema = false;
  bool intent = false;
  bool publication = false;
  bool slot = false;
};

// After any other error, an object of that name is somebody else's.
bool MayHaveSucceeded(const absl::Status& status) { return status.ok() || IsInterruption(status); }

absl::Status CheckNoLookalike(const std::map<std::string, Oid>& publications,
                              const std::string& wanted) {
  for (const auto& [name, oid] : publications) {
    if (!absl::EqualsIgnoreCase(name, wanted)) continue;
    return Refusal(
        absl::StrFormat("the source has no publication \"%s\", but has \"%s\"", wanted, name),
        "Give --publication in that letter case, or choose a clearly different name.");
  }
  return absl::OkStatus();
}

absl::Status RecordIntent(pg::Connection& target, const state::Replication& replication,
                          Made& made) {
  RETURN_IF_ERROR(target.Run("BEGIN"));
  ASSIGN_OR_RETURN(made.schema, state::InstallSchema(target));
  RETURN_IF_ERROR(state::InsertReplication(target, replication));
  made.intent = true;
  return target.Run("COMMIT");
}

// Lists tables by name: that needs no superuser, and a keyless table that is created later cannot
// break the application.
absl::Status CreatePublication(pg::Connection& source, const std::string& name,
                               const std::vector<catalog::TableName>& tables) {
  const auto only = [](std::string* out, const auto& table) { *out += "ONLY " + table.Quoted(); };
  // PostgreSQL 18 rejects updates of a table whose identity has an unpublished generated column.
  const absl::Status status = source.Run(absl::StrFormat(
      "CREATE PUBLICATION %s FOR TABLE %s %s", pg::QuoteIdentifier(name),
      absl::StrJoin(tables, ", ", only),
      source.server_version() >= 180000 ? "WITH (publish_generated_columns = stored)" : ""));
  const std::string state = pg::SqlState(status);
  absl::Status result =
      Annotate(status, absl::StrFormat("could not create publication \"%s\"", name));
  if (state == pg::sqlstate::kInsufficientPrivilege) {
    return WithHint(result, "The role must own the tables, and have CREATE on the database.");
  }
  if (state == pg::sqlstate::kLockNotAvailable) {
    return WithHint(result, "Run again when the DDL or maintenance on the source has finished.");
  }
  return result;
}

absl::StatusOr<Lsn> CreateSlot(pg::Connection& source, const std::string& name) {
  LOG(INFO) << "creating slot \"" << name << "\", which waits for the source's open transactions";
  RETURN_IF_ERROR(source.Run("SET lock_timeout = 0"));  // That wait blocks nobody else.
  ASSIGN_OR_RETURN(
      const pg::Result result,
      Annotate(source.Query("SELECT lsn FROM pg_create_logical_replication_slot($1, 'pgoutput')",
                            {name}),
               absl::StrFormat("could not create slot \"%s\"", name)));
  return Lsn::Parse(result.front().Text(0));
}

// On new connections, as the old ones may be broken or stopped in mid-statement. Connect() gets the
// slot's lock only when the old source session, and whatever it was doing, has ended.
absl::Status Undo(const Options& options, const std::string& publication, const Made& made) {
  ASSIGN_OR_RETURN(Servers servers, Connect(options, /*stop=*/{}));
  ASSIGN_OR_RETURN(const bool installed, state::OpenSchema(servers.target));
  if (!installed) return absl::OkStatus();
  RETURN_IF_ERROR(servers.target.Run("BEGIN"));
  ASSIGN_OR_RETURN(const bool incomplete, state::LockIfIncomplete(servers.target, options.slot));
  if (!incomplete) return absl::OkStatus();
  if (made.slot) {
    RETURN_IF_ERROR(servers.source
                        .Query(R"(
        SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
        WHERE slot_name = $1 AND database = current_database() AND NOT active)",
                               {options.slot})
                        .status());
  }
  if (made.publication) {
    RETURN_IF_ERROR(
        servers.source.Run("DROP PUBLICATION IF EXISTS " + pg::QuoteIdentifier(publication)));
  }
  if (made.intent) {
    RETURN_IF_ERROR(state::DeleteReplication(servers.target, options.slot));
  }
  RETURN_IF_ERROR(servers.target.Run("COMMIT"));
  return made.intent ? state::RemoveSchemaIfUnused(servers.target, made.schema) : absl::OkStatus();
}

// What a first start found, and so what it has to make.
struct Survey {
  state::Replication replication;
  bool has_intent = false;
  bool has_publication = false;
  std::optional<catalog::Slot> slot;
  Inspection inspection;
};

absl::StatusOr<Survey> TakeSurvey(const Options& options, Servers& servers,
                                  const std::optional<state::Replication>& intent) {
  const std::string& asked = options.publication.empty() ? options.slot : options.publication;
  const std::string& publication = intent ? intent->publication : asked;
  ASSIGN_OR_RETURN(const auto publications, catalog::ListPublications(servers.source));
  Survey survey = {.has_intent = intent.has_value(),
                   .has_publication = publications.contains(publication)};
  ASSIGN_OR_RETURN(survey.slot, FindUsableSlot(servers.source, options.slot));
  if (!survey.has_publication) {
    RETURN_IF_ERROR(CheckNoLookalike(publications, publication));
    // Decoding looks a publication up as of each change, so it would not find a younger one.
    if (survey.slot) {
      return Refusal(absl::StrFormat("slot \"%s\" exists, but publication \"%s\" does not",
                                     options.slot, publication),
                     "Give as --publication one that is older than the slot, or use a new --slot.");
    }
  }
  ASSIGN_OR_RETURN(
      survey.inspection,
      InspectTables(servers, survey.has_publication ? std::optional(publication) : std::nullopt));
  if (!survey.inspection.obstacles.empty()) {
    return absl::FailedPreconditionError(absl::StrJoin(survey.inspection.obstacles, "\n"));
  }
  if (!survey.has_publication && survey.inspection.tables.empty()) {
    return Refusal("the source database has no tables to replicate",
                   "Check the database name in --source.");
  }
  survey.replication =
      intent.value_or(state::Replication{.slot = options.slot,
                                         .source_system_id = servers.identity.system_id,
                                         .source_database_oid = servers.identity.database_oid,
                                         .publication = publication,
                                         .owns_publication = !survey.has_publication,
                                         .owns_slot = !survey.slot});
  return survey;
}

absl::StatusOr<Lsn> MakeWhatIsMissing(Servers& servers, const Survey& survey, Made& made) {
  const state::Replication& replication = survey.replication;
  if (!survey.has_intent) {
    RETURN_IF_ERROR(Annotate(RecordIntent(servers.target, replication, made),
                             "could not set up schema \"pgbarge\" on the target"));
  }
  if (!survey.has_publication) {
    const absl::Status created =
        CreatePublication(servers.source, replication.publication, survey.inspection.tables);
    made.publication = MayHaveSucceeded(created);
    RETURN_IF_ERROR(created);
    LOG(INFO) << "created publication \"" << replication.publication << "\" for "
              << survey.inspection.tables.size() << " table(s)";
  }
  ASSIGN_OR_RETURN(auto publications, catalog::ListPublications(servers.source));
  const absl::StatusOr<Lsn> start =
      survey.slot ? survey.slot->confirmed : CreateSlot(servers.source, replication.slot);
  made.slot = !survey.slot && MayHaveSucceeded(start.status());
  ASSIGN_OR_RETURN(const Lsn position, start);
  RETURN_IF_ERROR(state::StartProgress(servers.target, replication.slot,
                                       publications[replication.publication], position));
  return position;
}

}  // namespace

absl::StatusOr<Start> FirstStart(const Options& options, Servers& servers,
                                 const std::optional<state::Replication>& intent) {
  if (!intent && options.copy_data) {
    return Refusal(absl::StrFormat("the target has no replication for slot \"%s\", and pgbarge "
                                   "cannot copy existing rows",
                                   options.slot),
                   "To resume one, check --slot and --target. To start one, give the target the "
                   "source's tables and rows, and pass --copy-data=false.");
  }
  ASSIGN_OR_RETURN(const Survey survey, TakeSurvey(options, servers, intent));
  const std::string& publication = survey.replication.publication;
  Made made;
  const absl::StatusOr<Lsn> position = MakeWhatIsMissing(servers, survey, made);
  if (position.ok()) return Start{publication, *position, survey.inspection.needs_text};

  { const Servers closed = std::move(servers); }
  const absl::Status undone = Undo(options, publication, made);
  LOG_IF(WARNING, !undone.ok()) << "slot \"" << options.slot << "\" and publication \""
                                << publication << "\" may be left on the source; run again to use "
                                << "them, or drop them: " << undone.message();
  return position.status();
}

}  // namespace pgbarge::replicator
