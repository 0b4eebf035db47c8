#include "lib/replicator/gaps.h"

#include <array>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

constexpr std::array kGaps = {"large_objects",   "member_removed",      "not_checked",
                              "replica_trigger", "rows_differ",         "sequence_not_carried",
                              "schema_drift",    "table_differs",       "table_missing",
                              "table_renamed",   "table_not_published", "type_incompatible",
                              "unlogged_table"};

constexpr const char* kUncarriedSql = R"(
    SELECT 'large_objects', 'pg_largeobject',
           'the source has large objects, which are not replicated',
           'Copy them now: pipe pg_dump --data-only --blobs --exclude-table=''*.*'' into psql.'
    WHERE EXISTS (TABLE pg_largeobject_metadata)
    UNION ALL
    SELECT 'unlogged_table', format('%s.%s', nspname, relname),
           format('table "%s.%s" is unlogged, and its rows are not replicated', nspname, relname),
           'If they matter, copy them now with pg_dump --data-only --table.'
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'r' AND relpersistence = 'u' AND c.oid <> ALL ($1)
      AND pg_relation_size(c.oid) > 0)";

constexpr const char* kPreparedSql = R"(
    SELECT 'prepared_transaction', gid,
           format('transaction %L is prepared on the source, and may yet commit', gid),
           format('Run there: COMMIT PREPARED %1$L; or ROLLBACK PREPARED %1$L;', gid)
    FROM pg_prepared_xacts WHERE database = current_database())";

constexpr const char* kFencedSql = R"(
    SELECT 'target_read_only', datname,
           'the target is fenced, so the application cannot write to it',
           format('Run on the target: SET default_transaction_read_only = off; ALTER DATABASE %I '
                  'RESET default_transaction_read_only;', datname)
    FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) setting
    WHERE datname = current_database() AND setrole = 0
      AND setting ~* '^default_transaction_read_only=(on|t|y|1)')";

std::string Plain(absl::string_view text) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text)),
                             {{"\"", ""}, {" ", "_"}, {"-", "_"}});
}

// The schema may be left out.
bool Names(const std::string& given, const Finding& finding) {
  const std::string name = Plain(given);
  const std::string object = Plain(finding.object);
  return name == finding.name || name + "s" == finding.name || name == object ||
         absl::EndsWith(object, "." + name);
}

}  // namespace

absl::Status FindUncarried(Servers& servers, const std::set<Oid>& unselected, Findings& findings) {
  RETURN_IF_ERROR(findings.AddRows(Severity::kWarning, *servers.source, kUncarriedSql,
                                   {pg::ArrayLiteral(unselected)}));
  RETURN_IF_ERROR(FindPrepared(*servers.source, findings));
  return findings.AddRows(Severity::kWarning, *servers.target, kFencedSql);
}

absl::Status FindPrepared(pg::Connection& source, Findings& findings) {
  return findings.AddRows(Severity::kBlocker, source, kPreparedSql);
}

absl::Status CheckUnambiguous(const std::vector<std::string>& accepted,
                              const std::map<Oid, catalog::Relation>& relations) {
  for (const std::string& given : accepted) {
    std::vector<std::string> matches;
    for (const auto& [oid, relation] : relations) {
      const std::string name = relation.name.Unquoted();
      if (absl::EndsWith(Plain(name), "." + Plain(given))) matches.push_back(name);
    }
    if (matches.size() < 2) continue;
    return WithHint(absl::InvalidArgumentError(absl::StrFormat(
                        "--accept-missing: \"%s\" could be any of %s", given, ListSome(matches))),
                    "Give it with its schema.");
  }
  return absl::OkStatus();
}

bool IsAccepted(const Finding& finding, const std::vector<std::string>& accepted) {
  return absl::c_any_of(accepted, [&](const std::string& given) { return Names(given, finding); });
}

Findings JudgeGaps(const Findings& findings, const std::vector<std::string>& accepted) {
  Findings judged;
  for (Finding finding : findings.Sorted()) {
    if (finding.name == "copy_unfinished") finding.severity = Severity::kBlocker;
    if (absl::c_linear_search(kGaps, finding.name) && !IsAccepted(finding, accepted)) {
      finding.severity = Severity::kBlocker;
      const std::string& word = finding.name == "large_objects" ? finding.name : finding.object;
      absl::StrAppendFormat(&finding.fix, " To go on as things are, pass --accept-missing='%s'.",
                            absl::StrReplaceAll(word, {{"'", "'\\''"}}));
    }
    judged.Add(finding);
  }
  return judged;
}

}  // namespace pgbarge::replicator
