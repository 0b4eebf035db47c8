#include "lib/source/publication_monitor.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/source/prerequisites.h"

namespace pgbarge::source {
namespace {

constexpr absl::Duration kPublicationPollInterval = absl::Seconds(3);

// Selects the tables that publication $1 lists neither by themselves nor through an ancestor.
constexpr const char* kUnlistedTablesSql = R"(
    WITH RECURSIVE listed (oid) AS (
      SELECT prrelid FROM pg_publication_rel WHERE prpubid = $1
      UNION SELECT inhrelid FROM listed JOIN pg_inherits ON inhparent = listed.oid
            JOIN pg_class c ON c.oid = inhrelid WHERE relispartition)
    SELECT oid, convert_to(format('%s %s.%I', oid, relnamespace::regnamespace, relname),
                           getdatabaseencoding()) FROM (
      SELECT oid FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384
      EXCEPT TABLE listed) unlisted JOIN pg_class USING (oid))";

}  // namespace

absl::StatusOr<TableNames> ListTableNames(pg::Connection& source) {
  ASSIGN_OR_RETURN(const pg::Result tables, source.Query(kUnlistedTablesSql, {"0"}));
  return tables.Texts(1);
}

PublicationMonitor::PublicationMonitor(pg::SharedConnection& source, Options options)
    : source_(source),
      is_standby_(source.Call([](pg::Connection& server) { return server.is_standby(); })),
      options_(std::move(options)),
      survey_(options_.survey),
      thread_([this](const std::stop_token& stop) {
        while (Sleep(kPublicationPollInterval, stop).ok() && Poll().ok()) {
        }
      }) {}

absl::StatusOr<PublicationChange> PublicationMonitor::Poll() {
  return source_.Call([&](pg::Connection& source) {
    // After an error, the connection may be of no more use.
    if (!change().ok()) return change();
    const absl::StatusOr<PublicationChange> found = Compare(source);
    const MutexLock lock(mutex_);
    return change_ = found.ok() ? std::max(*found, *change_) : found;
  });
}

absl::StatusOr<PublicationChange> PublicationMonitor::change() {
  const MutexLock lock(mutex_);
  return change_;
}

std::vector<UserTable> PublicationMonitor::TakeNewTables() {
  const MutexLock lock(mutex_);
  return std::exchange(new_tables_, {});
}

std::shared_ptr<const TableSurvey> PublicationMonitor::survey() {
  const MutexLock lock(mutex_);
  return survey_;
}

std::vector<PublishedObject> PublicationMonitor::members() {
  return source_.Call([&](pg::Connection& /*source*/) { return options_.publication.members; });
}

absl::StatusOr<PublicationChange> PublicationMonitor::Compare(pg::Connection& source) {
  KnownPublication& known = options_.publication;
  const std::string oid = absl::StrCat(known.oid);
  std::vector<pg::Request> requests = {{"SELECT xmin FROM pg_publication WHERE oid = $1", {oid}},
                                       {kSynchronousStandbySql},
                                       PublishedObjectsRequest(source.server_version(), known.oid)};
  if (options_.selection) requests.push_back({kUnlistedTablesSql, {oid}});
  if (options_.survey) requests.push_back({CatalogVersionSql()});
  ASSIGN_OR_RETURN(const std::vector<pg::Result> results,
                   Annotate(source.QueryAll(requests), "could not read from the source"));
  // The next session records the new timeline.
  if (source.is_standby() != is_standby_) return Outdated("the source has been promoted");
  if (results[0].empty() || results[0].front().Text(0) != known.xmin)
    return PublicationChange::kOptionsChanged;

  Findings findings;
  if (!options_.has_slot_on_standby) findings.AddRows(Severity::kBlocker, results[1]);
  const size_t members_before = known.members.size();
  if (const auto members = ParsePublishedObjects(results[2]); members != last_members_) {
    ASSIGN_OR_RETURN(auto to_remember,
                     CompareMembers(source, known, members, options_.wording, findings));
    // After a refusal the old members stay, so that a later session finds its cause again.
    RETURN_IF_ERROR(findings.ToStatus());
    known.members = std::move(to_remember);
    last_members_ = members;
  }
  RETURN_IF_ERROR(findings.ToStatus());
  if (options_.selection) {
    RETURN_IF_ERROR(FindNewTables(source, results[3]));
  }
  if (options_.survey && results.back().front().Text(0) != options_.survey->version) {
    ASSIGN_OR_RETURN(
        options_.survey,
        (options_.reader == Reader::kConsumer ? SurveyLeaves : SurveyTables)(source, known.oid));
    const MutexLock lock(mutex_);
    survey_ = options_.survey;
  }
  return known.members.size() > members_before && !known.is_kept_by_capture
             ? PublicationChange::kMemberAdded
             : PublicationChange::kNone;
}

absl::Status PublicationMonitor::FindNewTables(pg::Connection& source,
                                               const pg::Result& unpublished) {
  // A table that was renamed counts as unseen, since the selection may match its new name.
  std::set<Oid> unseen;
  for (const pg::Row row : unpublished.rows()) {
    if (options_.seen_tables.insert(row.Text(1)).second) unseen.insert(row.ObjectId(0));
  }
  if (!unseen.empty()) {
    ASSIGN_OR_RETURN(unseen, SelectTables(source, *options_.selection, std::move(unseen)));
  }
  std::vector<Oid> candidates(unseen.begin(), unseen.end());
  candidates.insert(candidates.end(), options_.awaiting_key.begin(), options_.awaiting_key.end());
  if (candidates.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto tables, ListUserTables(source, candidates, options_.reader));
  const MutexLock lock(mutex_);
  for (const UserTable& table : tables) {
    if (!unseen.contains(table.oid) && table.identity != UserTable::Identity::kUsable) continue;
    options_.awaiting_key.erase(table.oid);
    new_tables_.push_back(table);
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::source
