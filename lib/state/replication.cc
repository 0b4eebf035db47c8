#include "lib/state/replication.h"

#include "absl/strings/str_cat.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"
#include "lib/state/schema.h"

namespace pgbarge::state {
namespace {

// Selects the other replications from the same source database. Takes SiblingParameters().
constexpr const char* kSiblingsSql = R"(
    SELECT slot, publication FROM pgbarge.replications
    WHERE slot <> $1 AND source_system_id = $2 AND source_database_oid = $3)";

std::vector<std::string> SiblingParameters(const Replication& replication) {
  return {replication.slot, replication.source_system_id,
          absl::StrCat(replication.source_database_oid)};
}

absl::StatusOr<std::vector<source::PublishedObject>> ReadMembers(pg::Connection& target,
                                                                 const std::string& slot) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT member_oid, object_oid, name FROM pgbarge.members WHERE slot = $1 ORDER BY 1)",
                                                         {slot}));
  return source::ParsePublishedObjects(result);
}

absl::Status SaveMembers(pg::Connection& target, const Replication& replication) {
  const auto& members = replication.members;
  return target
      .QueryAll(
          {{"DELETE FROM pgbarge.members WHERE slot = $1", {replication.slot}},
           {R"(INSERT INTO pgbarge.members (slot, member_oid, object_oid, name)
                     SELECT $1, unnest($2::oid[]), unnest($3::oid[]), unnest($4::text[]))",
            {replication.slot, pg::ArrayLiteral(Collect(members, &source::PublishedObject::oid)),
             pg::ArrayLiteral(Collect(members, &source::PublishedObject::object_oid)),
             pg::ArrayLiteral(Collect(members, &source::PublishedObject::name))}}})
      .status();
}

}  // namespace

const char* DdlName(Ddl ddl) {
  if (ddl == Ddl::kAuto) return "auto";
  return ddl == Ddl::kRequire ? "require" : "off";
}

absl::StatusOr<std::optional<Replication>> FindReplication(pg::Connection& target,
                                                           const std::string& slot) {
  ASSIGN_OR_RETURN(const int version, InstalledVersion(target));
  if (version == 0) return std::nullopt;
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT source_system_id, source_database_oid, publication, publication_oid,
             owns_publication, owns_slot, tables, excluded_tables, source_timeline,
             source_timeline_start - '0/0', source_started, no_owner, no_acl, finished, stop_reason,
             extract(epoch FROM stopped_at)::int8, newer ->> 'publication_xmin',
             coalesce(newer ->> 'ddl', 'off'), newer ->> 'capture_table',
             (newer ->> 'capture_lsn')::pg_lsn - '0/0', (newer ->> 'is_copied')::bool,
             (newer ->> 'roles')::bool, newer ->> 'excluded_extensions',
             (newer ->> 'resyncs')::bool, argument
      FROM pgbarge.replications r, to_jsonb(r) newer
      LEFT JOIN jsonb_array_elements_text(newer -> 'mapping') argument ON true WHERE slot = $1)",
                                                         {slot}));
  if (result.empty()) return std::nullopt;
  const pg::Row row = result.front();
  Replication replication = {.slot = slot,
                             .source_system_id = row.Text(0),
                             .source_database_oid = row.ObjectId(1),
                             .publication = row.Text(2),
                             .publication_oid = row.ObjectId(3),
                             .owns_publication = row.Bool(4),
                             .owns_slot = row.Bool(5),
                             .tables = row.Text(6),
                             .excluded_tables = row.Text(7),
                             .no_owner = row.Bool(11),
                             .no_acl = row.Bool(12),
                             .roles = row.Bool(21),
                             .excluded_extensions = row.Text(22),
                             .capture_table = row.ObjectId(18),
                             .capture_lsn = Lsn(row.Int(19)),
                             .is_copied = row.Bool(20),
                             .resyncs = row.Bool(23),
                             .finished = row.Bool(13),
                             .stop_reason = row.Text(14),
                             .source_timeline = {.id = row.Int(8), .start = Lsn(row.Int(9))},
                             .source_started = row.Text(10),
                             .publication_xmin = row.Text(16)};
  for (const Ddl ddl : {Ddl::kRequire, Ddl::kOff}) {
    if (row.Text(17) == DdlName(ddl)) replication.ddl = ddl;
  }
  const auto arguments = Collect(result.rows(), [](pg::Row each) { return each.Text(24); });
  ASSIGN_OR_RETURN(replication.mapping,
                   mapping::TableMapping::Make(mapping::FromArguments(arguments)));
  if (!row.IsNull(15)) replication.stopped_at = absl::FromUnixSeconds(row.Int(15));
  ASSIGN_OR_RETURN(replication.members, ReadMembers(target, slot));
  return replication;
}

absl::StatusOr<std::map<std::string, std::string>> ListSiblings(pg::Connection& target,
                                                                const Replication& replication) {
  std::map<std::string, std::string> siblings;
  ASSIGN_OR_RETURN(const int version, InstalledVersion(target));
  if (version == 0) return siblings;
  ASSIGN_OR_RETURN(const pg::Result result,
                   target.Query(kSiblingsSql, SiblingParameters(replication)));
  for (const pg::Row row : result.rows()) siblings[row.Text(0)] = row.Text(1);
  return siblings;
}

absl::Status SaveReplication(pg::Connection& target, const Replication& replication) {
  RETURN_IF_ERROR(target
                      .Query(
                          R"(
          INSERT INTO pgbarge.replications (
              slot, source_system_id, source_database_oid, publication, publication_oid,
              owns_publication, owns_slot, tables, excluded_tables, source_timeline,
              source_timeline_start, source_started, no_owner, no_acl, publication_xmin, ddl,
              capture_table, capture_lsn, is_copied, roles, excluded_extensions, mapping)
          VALUES ($1, $2, $3, $4, nullif($5::oid, 0), $6, $7, $8, $9, $10, $11, $12, $13, $14,
                  $16, $17, nullif($18::oid, 0), $19, $20, $21, $22, $23)
          ON CONFLICT (slot) DO UPDATE
          SET publication_oid = excluded.publication_oid, owns_publication = $6, owns_slot = $7,
              source_timeline = $10, source_timeline_start = $11, source_started = $12,
              no_owner = $13, no_acl = $14, finished = replications.finished OR $15,
              publication_xmin = $16, ddl = $17, capture_table = excluded.capture_table,
              capture_lsn = $19, is_copied = $20, roles = $21,
          excluded_extensions = $22,
              tables = $8, excluded_tables = $9, mapping = $23, stopped_at = NULL, stop_reason = NULL)",
                          {replication.slot,
                           replication.source_system_id,
                           absl::StrCat(replication.source_database_oid),
                           replication.publication,
                           absl::StrCat(replication.publication_oid),
                           replication.owns_publication ? "t" : "f",
                           replication.owns_slot ? "t" : "f",
                           replication.tables,
                           replication.excluded_tables,
                           absl::StrCat(replication.source_timeline.id),
                           replication.source_timeline.start.ToString(),
                           replication.source_started,
                           replication.no_owner ? "t" : "f",
                           replication.no_acl ? "t" : "f",
                           replication.finished ? "t" : "f",
                           replication.publication_xmin,
                           DdlName(replication.ddl),
                           absl::StrCat(replication.capture_table),
                           replication.capture_lsn.ToString(),
                           replication.is_copied ? "t" : "f",
                           replication.roles ? "t" : "f",
                           replication.excluded_extensions,
                           pg::ArrayLiteral(mapping::ToArguments(replication.mapping.flags()))})
                      .status());
  return SaveMembers(target, replication);
}

absl::Status RecordOutage(pg::Connection& target, const std::string& slot,
                          absl::string_view reason) {
  return target
      .Query("UPDATE pgbarge.replications SET stopped_at = NULL, stop_reason = $2 WHERE slot = $1",
             {slot, std::string(reason)})
      .status();
}

absl::Status RecordStop(pg::Connection& target, const std::string& slot, absl::string_view reason) {
  return target
      .Query("UPDATE pgbarge.replications SET stopped_at = now(), stop_reason = $2 WHERE slot = $1",
             {slot, std::string(reason)})
      .status();
}

absl::Status DeleteReplication(pg::Connection& target, const Replication& replication) {
  return target
      .Query(absl::StrCat("WITH siblings AS (", kSiblingsSql, R"(),
          former AS (DELETE FROM pgbarge.identities WHERE slot = $1 RETURNING *),
          identities AS (
              INSERT INTO pgbarge.identities (slot, table_oid, kind, index_oid)
              SELECT siblings.slot, table_oid, kind, index_oid FROM former, siblings
              ON CONFLICT DO NOTHING),
          members AS (DELETE FROM pgbarge.members WHERE slot = $1),
          tables AS (DELETE FROM pgbarge.tables WHERE slot = $1),
          steps AS (DELETE FROM pgbarge.steps WHERE slot = $1),
          baselines AS (DELETE FROM pgbarge.baselines WHERE slot = $1),
          objects AS (DELETE FROM pgbarge.objects WHERE slot = $1),
          writers AS (DELETE FROM pgbarge.writers WHERE slot = $1),
          copies AS (DELETE FROM pgbarge.copies WHERE slot = $1),
          progress AS (DELETE FROM pgbarge.progress WHERE slot = $1)
          DELETE FROM pgbarge.replications WHERE slot = $1)"),
             SiblingParameters(replication))
      .status();
}

absl::Status SaveFormerIdentity(pg::Connection& target, const std::string& slot,
                                const source::FormerIdentity& identity) {
  return target
      .Query(
          R"(
          INSERT INTO pgbarge.identities (slot, table_oid, kind, index_oid) VALUES ($1, $2, $3, $4)
          ON CONFLICT (slot, table_oid) DO UPDATE SET kind = $3, index_oid = $4)",
          {slot, absl::StrCat(identity.table_oid), identity.kind, absl::StrCat(identity.index_oid)})
      .status();
}

absl::StatusOr<std::vector<source::FormerIdentity>> ListFormerIdentities(pg::Connection& target,
                                                                         const std::string& slot) {
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT table_oid, kind, index_oid FROM pgbarge.identities WHERE slot = $1 ORDER BY 1)",
                                                         {slot}));
  return Collect(result.rows(), [](pg::Row row) {
    return source::FormerIdentity{row.ObjectId(0), row.Text(1), row.ObjectId(2)};
  });
}

absl::Status DeleteFormerIdentity(pg::Connection& target, const std::string& slot, Oid table_oid) {
  return target
      .Query("DELETE FROM pgbarge.identities WHERE slot = $1 AND table_oid = $2",
             {slot, absl::StrCat(table_oid)})
      .status();
}

absl::Status RecordFinished(pg::Connection& target, const std::string& slot) {
  return target.Query("UPDATE pgbarge.replications SET finished = true WHERE slot = $1", {slot})
      .status();
}

absl::Status RecordCopied(pg::Connection& target, const std::string& slot) {
  return target.Query("UPDATE pgbarge.replications SET is_copied = true WHERE slot = $1", {slot})
      .status();
}

absl::Status BeginResync(pg::Connection& target, const std::string& slot) {
  return target
      .Query(R"(
      WITH members AS (DELETE FROM pgbarge.members WHERE slot = $1),
           tables AS (DELETE FROM pgbarge.tables WHERE slot = $1),
           objects AS (DELETE FROM pgbarge.objects WHERE slot = $1),
           writers AS (DELETE FROM pgbarge.writers WHERE slot = $1),
           progress AS (DELETE FROM pgbarge.progress WHERE slot = $1)
      UPDATE pgbarge.replications SET resyncs = true, is_copied = false, owns_slot = true, publication_oid = NULL,
          publication_xmin = NULL, capture_table = NULL, capture_lsn = NULL WHERE slot = $1)",
             {slot})
      .status();
}

absl::Status EndResync(pg::Connection& target, const std::string& slot) {
  return target.Query("UPDATE pgbarge.replications SET resyncs = false WHERE slot = $1", {slot})
      .status();
}

absl::Status AddMember(pg::Connection& target, const std::string& slot, Oid member, Oid table,
                       const catalog::TableName& name) {
  return target
      .Query(R"(
          INSERT INTO pgbarge.members (slot, member_oid, object_oid, name)
          VALUES ($1, $2, $3, format('table %I.%I', $4::text, $5::text)) ON CONFLICT DO NOTHING)",
             {slot, absl::StrCat(member), absl::StrCat(table), name.schema, name.name})
      .status();
}

}  // namespace pgbarge::state
