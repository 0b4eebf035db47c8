#include "lib/replicator/unpublished/large_objects.h"

#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "glog/logging.h"
#include "lib/base/checksum.h"
#include "lib/base/status.h"
#include "lib/pg/copy_format.h"
#include "lib/pg/pipeline.h"
#include "lib/pg/quote.h"
#include "lib/state/copies.h"

namespace pgbarge::replicator {
namespace {

// Each one that is replaced takes a lock until the commit.
constexpr int kObjectsPerTransaction = 200;

constexpr const char* kMayReadSql = R"(
    (pg_has_role(lomowner, 'USAGE') OR current_setting('lo_compat_privileges')::bool OR EXISTS (
        SELECT FROM aclexplode(lomacl) WHERE privilege_type = 'SELECT' AND (grantee = 0 OR pg_has_role(grantee, 'USAGE')))))";

// The megabytes of large object `oid`, as a FROM item. 262144 opens it for reading.
constexpr const char* kChunksSql = R"(
    LATERAL (SELECT start, lo_get(oid, start, 1 << 20) AS bytes
             FROM generate_series(0, lo_lseek64(lo_open(oid, 262144), 0, 2) - 1, 1 << 20) start) chunks)";

// Selects for each large object in $1: its owner if $2; the statements for its comment and, if $3,
// its grants; and a hash of its bytes, which is NULL if the role may not read them.
constexpr const char* kDescribeSql = R"(
    SELECT oid, CASE WHEN $2 THEN pg_get_userbyid(lomowner) END,
           concat((SELECT string_agg(statement, '' ORDER BY statement COLLATE "C") FROM (
                       SELECT DISTINCT format('GRANT %%s ON LARGE OBJECT %%s TO %%s%%s;', privilege_type, oid,
                           CASE grantee WHEN 0 THEN 'PUBLIC' ELSE '"' || replace(pg_get_userbyid(grantee), '"', '""') || '"' END,
                           CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
                       FROM aclexplode(lomacl) WHERE $3 AND grantee <> lomowner) grants (statement)),
                  'COMMENT ON LARGE OBJECT ' || oid || ' IS ' || quote_literal(obj_description(oid, 'pg_largeobject')) || ';'),
           CASE WHEN %s THEN (SELECT encode(sha256(coalesce(string_agg(sha256(bytes), '' ORDER BY start), '')), 'hex') FROM %s) END
    FROM pg_largeobject_metadata WHERE oid = ANY ($1))";

struct LargeObject {
  std::string owner;
  std::string sql;
  std::string digest;  // Of all that is sent. Empty if the role may not read it.
};
using LargeObjects = std::map<Oid, LargeObject>;

absl::StatusOr<LargeObjects> DescribeLargeObjects(pg::Connection& server,
                                                  const state::Replication& replication,
                                                  const std::set<Oid>& oids) {
  LargeObjects objects;
  if (oids.empty()) return objects;
  ASSIGN_OR_RETURN(const pg::Result result,
                   server.Query(absl::StrFormat(kDescribeSql, kMayReadSql, kChunksSql),
                                {pg::ArrayLiteral(oids), replication.no_owner ? "f" : "t",
                                 replication.no_acl ? "f" : "t"}));
  for (const pg::Row row : result.rows()) {
    objects[row.ObjectId(0)] = {
        row.Text(1), row.Text(2),
        row.IsNull(3)
            ? ""
            : absl::StrCat(row.Text(3).substr(0, 32), ShortChecksum(row.Text(1) + row.Text(2)))};
  }
  return objects;
}

// The large objects in one range of OIDs.
struct Page {
  std::set<Oid> on_source;
  std::set<Oid> on_target;
  state::Copies copies;
  Oid last = OID_MAX;
};

// Reads the range that follows `after`.
absl::StatusOr<Page> ReadPage(pg::Connection& source, pg::Connection& target,
                              const std::string& slot, Oid after) {
  Page page;
  for (const auto& [server, oids] :
       {std::pair(&source, &page.on_source), std::pair(&target, &page.on_target)}) {
    ASSIGN_OR_RETURN(const pg::Result result,
                     server->Query("SELECT oid FROM pg_largeobject_metadata WHERE oid > $1 AND oid "
                                   "<= $2 ORDER BY 1 LIMIT $3",
                                   {absl::StrCat(after), absl::StrCat(page.last),
                                    absl::StrCat(kObjectsPerTransaction)}));
    *oids = result.ObjectIds();
    if (result.size() == kObjectsPerTransaction) page.last = *oids->rbegin();
  }
  page.on_source.erase(page.on_source.upper_bound(page.last), page.on_source.end());
  ASSIGN_OR_RETURN(page.copies,
                   state::ListCopies(target, slot, state::kPgLargeObject, after, page.last));
  return page;
}

absl::Status ForEachPage(pg::Connection& source, pg::Connection& target, const std::string& slot,
                         absl::FunctionRef<absl::Status(const Page&)> visit) {
  for (Oid after = 0; after != OID_MAX;) {
    ASSIGN_OR_RETURN(const Page page, ReadPage(source, target, slot, after));
    RETURN_IF_ERROR(visit(page));
    after = page.last;
  }
  return absl::OkStatus();
}

// Whether there is anything to send, remove or compare.
absl::StatusOr<bool> HasLargeObjects(Servers& servers, const state::Replication& replication) {
  if (!replication.is_of_database()) return false;
  ASSIGN_OR_RETURN(const pg::Result any,
                   servers.source->Query("TABLE pg_largeobject_metadata LIMIT 1", {}));
  if (!any.empty()) return true;
  ASSIGN_OR_RETURN(const state::Copies copies,
                   state::ListCopies(*servers.target, replication.slot, state::kPgLargeObject));
  return !copies.empty();
}

// The roles to which the target's role can give an object.
absl::StatusOr<std::set<std::string>> ListPossibleOwners(pg::Connection& target) {
  ASSIGN_OR_RETURN(
      const pg::Result roles,
      target.Query(
          "SELECT rolname FROM pg_roles WHERE pg_has_role(oid, 'USAGE') UNION ALL SELECT ''", {}));
  return roles.Texts();
}

// Passes the bytes of `oids` from the source's open transaction into the target's.
absl::Status SendBytes(pg::Connection& source, pg::Connection& target, const std::set<Oid>& oids) {
  pg::Pipeline pipeline(target);
  RETURN_IF_ERROR(pipeline.Prepare("", "SELECT pg_catalog.lo_put($1, $2, $3)", {}));
  pg::Parameters parameters;
  RETURN_IF_ERROR(
      source.CopyOut(absl::StrFormat("COPY (SELECT oid, start, bytes FROM unnest(%s::oid[]) oid, "
                                     "%s) TO STDOUT (FORMAT binary)",
                                     pg::QuoteLiteral(pg::ArrayLiteral(oids)), kChunksSql),
                     [&](absl::string_view row) {
                       absl::ConsumePrefix(&row, pg::kBinaryCopyHeader);
                       if (row == pg::kBinaryCopyTrailer) return absl::OkStatus();
                       // The number of fields takes two bytes, and the length of each four.
                       parameters.Clear();
                       parameters.AddBinary(row.substr(6, 4));
                       parameters.AddBinary(row.substr(14, 8));
                       parameters.AddBinary(row.substr(26));
                       return pipeline.Execute("", parameters);
                     }));
  return pipeline.Finish();
}

class LargeObjectSender {
 public:
  LargeObjectSender(Sessions& sessions, Sending sending, std::set<std::string> owners)
      : sessions_(sessions), sending_(sending), owners_(std::move(owners)) {}

  absl::Status SendPage(const Page& page) {
    const state::Replication& replication = sessions_.replication();
    RETURN_IF_ERROR(sessions_.source().Run("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"));
    ASSIGN_OR_RETURN(const LargeObjects wanted,
                     DescribeLargeObjects(sessions_.source(), replication, page.on_source));
    std::set<Oid> changed = CollectSet(page.copies, &state::Copies::value_type::first);
    for (const auto& [oid, object] : wanted) {
      const bool is_sent = page.copies.contains(oid) && page.on_target.contains(oid) &&
                           page.copies.at(oid).source_digest == object.digest;
      // CheckLargeObjects() reports those that cannot be read or given away.
      if (is_sent || object.digest.empty() || !owners_.contains(object.owner)) {
        changed.erase(oid);
      } else {
        changed.insert(oid);
      }
    }
    if (!changed.empty()) {
      RETURN_IF_ERROR(SendChanged(page, wanted, changed));
    }
    return sessions_.source().Run("ROLLBACK");
  }

  uint64_t count() const { return count_; }
  const std::vector<std::string>& conflicts() const { return conflicts_; }

 private:
  absl::Status SendChanged(const Page& page, const LargeObjects& wanted,
                           const std::set<Oid>& changed) {
    pg::Connection& target = sessions_.target();
    ASSIGN_OR_RETURN(const LargeObjects present,
                     DescribeLargeObjects(target, sessions_.replication(), changed));
    state::Copies copies;
    std::set<Oid> removed;
    std::set<Oid> to_fill;
    std::string before;
    std::string after;
    for (const Oid oid : changed) {
      const auto there = present.find(oid);
      const auto object = wanted.find(oid);
      const bool is_equal = there != present.end() && object != wanted.end() &&
                            there->second.digest == object->second.digest;
      if (there != present.end() && !is_equal &&
          !(page.copies.contains(oid) && page.copies.at(oid).IsUntouched(there->second.digest))) {
        conflicts_.push_back(absl::StrCat(oid));
        continue;
      }
      count_ += static_cast<uint64_t>(!is_equal);
      if (there != present.end() && !is_equal)
        absl::StrAppend(&before, "SELECT lo_unlink('", oid, "');");
      if (object == wanted.end()) {
        removed.insert(oid);
        continue;
      }
      copies[oid] = {object->second.digest, object->second.digest};
      if (is_equal) continue;
      to_fill.insert(oid);
      absl::StrAppend(&before, "SELECT lo_create('", oid, "');");
      after += object->second.sql;
      if (object->second.owner.empty()) continue;
      absl::StrAppend(&after, "ALTER LARGE OBJECT ", oid, " OWNER TO ",
                      pg::QuoteIdentifier(object->second.owner), ";");
    }
    if (sending_ == Sending::kOnlyLook) return absl::OkStatus();
    RETURN_IF_ERROR(target.Run("BEGIN; SET LOCAL search_path = '';" + before));
    RETURN_IF_ERROR(SendBytes(sessions_.source(), target, to_fill));
    RETURN_IF_ERROR(state::SaveCopies(target, sessions_.replication().slot, state::kPgLargeObject,
                                      copies, removed));
    return target.Run(after + "COMMIT");
  }

  Sessions& sessions_;
  Sending sending_;
  std::set<std::string> owners_;
  uint64_t count_ = 0;
  std::vector<std::string> conflicts_;
};

std::string DigestOrNone(const LargeObjects& objects, Oid oid) {
  return objects.contains(oid) ? objects.at(oid).digest : "none";
}

void ComparePage(const Page& page, const LargeObjects& wanted, const LargeObjects& present,
                 uint64_t most_keys, TableVerdict& table, uint64_t& waiting, bool are_sent) {
  std::set<Oid> oids = page.on_source;
  oids.insert(page.on_target.begin(), page.on_target.end());
  for (const Oid oid : oids) {
    const auto digest = [&](const LargeObjects& objects) { return DigestOrNone(objects, oid); };
    if (digest(wanted).empty() || digest(present).empty()) {
      table.problem = absl::StrFormat("the role may not read large object %d", oid);
    }
    if (digest(wanted) == digest(present)) continue;
    const state::Copy copy =
        page.copies.contains(oid) ? page.copies.at(oid) : state::Copy{"none", "none"};
    if (are_sent && copy.source_digest != digest(wanted) && copy.IsUntouched(digest(present))) {
      ++waiting;
      continue;
    }
    using enum RowDifference::Kind;
    const auto kind =
        !present.contains(oid) ? kMissing : (wanted.contains(oid) ? kChanged : kExtra);
    ++(kind == kMissing ? table.missing : (kind == kExtra ? table.extra : table.changed));
    if (table.rows.size() < most_keys)
      table.rows.push_back({kind, absl::StrFormat("(oid)=(%d)", oid)});
  }
  table.source_rows += wanted.size();
  table.target_rows += present.size();
}

}  // namespace

absl::StatusOr<uint64_t> SendLargeObjects(Sessions& sessions, Sending sending, Findings& findings) {
  ASSIGN_OR_RETURN(const bool has_any, HasLargeObjects(sessions.servers(), sessions.replication()));
  if (!has_any) return 0;
  RETURN_IF_ERROR(sessions.Open());
  ASSIGN_OR_RETURN(std::set<std::string> owners, ListPossibleOwners(sessions.target()));
  LargeObjectSender sender(sessions, sending, std::move(owners));
  RETURN_IF_ERROR(
      Annotate(ForEachPage(sessions.source(), sessions.target(), sessions.replication().slot,
                           [&](const Page& page) { return sender.SendPage(page); }),
               "could not copy the large objects"));
  if (!sender.conflicts().empty()) {
    findings.Warn("large_objects", "pg_largeobject",
                  "the target has large objects of its own, or has changed them, under these OIDs "
                  "of the source: " +
                      ListSome(sender.conflicts()),
                  "To get the source's, remove them there with lo_unlink().");
  }
  LOG_IF(INFO, sending == Sending::kSend && sender.count() > 0)
      << "copied or removed " << sender.count() << " large object(s)";
  return sender.count();
}

absl::Status CheckLargeObjects(Servers& servers, const state::Replication& replication,
                               Findings& findings) {
  ASSIGN_OR_RETURN(const pg::Result owners, servers.source->Query(absl::StrFormat(R"(
      SELECT pg_get_userbyid(lomowner), bool_and(%s) FROM pg_largeobject_metadata GROUP BY lomowner ORDER BY 1)",
                                                                                  kMayReadSql),
                                                                  {}));
  if (owners.empty()) return absl::OkStatus();
  if (!replication.is_of_database()) {
    findings.Warn("large_objects", "pg_largeobject",
                  "the source has large objects, which are not copied with a selection of --tables",
                  "If those tables need them, copy them once writes have stopped: pipe pg_dump "
                  "--data-only --blobs --exclude-table='*.*' into psql.");
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::set<std::string> possible, ListPossibleOwners(*servers.target));
  for (const pg::Row row : owners.rows()) {
    const std::string role = pg::QuoteIdentifier(row.Text(0));
    const bool will_be_created = replication.roles && !replication.is_set_up();
    if (row.Bool(1) && (replication.no_owner || will_be_created || possible.contains(row.Text(0))))
      continue;
    findings.Warn("large_objects", row.Text(0),
                  absl::StrFormat("the large objects of role %s cannot be copied, as this role "
                                  "cannot act as that one on the %s",
                                  role, row.Bool(1) ? "target" : "source"),
                  absl::StrFormat("Grant it %s on both ends.", role));
  }
  return absl::OkStatus();
}

absl::Status AdoptLargeObjects(Servers& servers, const std::string& slot) {
  return ForEachPage(*servers.source, *servers.target, slot, [&](const Page& page) {
    state::Copies copies;
    for (const Oid oid : page.on_source) {
      if (page.on_target.contains(oid)) copies[oid] = {};
    }
    return state::SaveCopies(*servers.target, slot, state::kPgLargeObject, copies);
  });
}

absl::Status CompareLargeObjects(Sessions& sessions, uint64_t most_keys, Verdict& verdict) {
  const state::Replication& replication = sessions.replication();
  ASSIGN_OR_RETURN(const bool has_any, HasLargeObjects(sessions.servers(), replication));
  if (!has_any) return absl::OkStatus();
  RETURN_IF_ERROR(sessions.Open());
  TableVerdict table = {.name = "pg_largeobject"};
  RETURN_IF_ERROR(ForEachPage(
      sessions.source(), sessions.target(), replication.slot,
      [&](const Page& page) -> absl::Status {
        ASSIGN_OR_RETURN(const LargeObjects wanted,
                         DescribeLargeObjects(sessions.source(), replication, page.on_source));
        ASSIGN_OR_RETURN(const LargeObjects present,
                         DescribeLargeObjects(sessions.target(), replication, page.on_target));
        ComparePage(page, wanted, present, most_keys, table, verdict.large_objects_waiting,
                    replication.is_set_up() && !replication.finished);
        return absl::OkStatus();
      }));
  verdict.tables.push_back(std::move(table));
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
