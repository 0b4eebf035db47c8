#include "lib/tablesync/dump.h"

#include <unistd.h>

#include <cstdlib>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/base/process.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/connection_string.h"
#include "lib/pg/error.h"
#include "lib/pg/tokens.h"

namespace pgbarge::tablesync {
namespace {

constexpr int kNewestVersion = 18;
// pg_dump waits with locks in hand. It must give up before a deadlock can end a user's transaction.
constexpr absl::Duration kMaxLockWait = absl::Milliseconds(500);

std::vector<std::string> Candidates(const std::string& given, int oldest_version) {
  if (absl::StrContains(given, '/')) return {given, given + "/pg_dump"};
  std::vector<std::string> paths;
  if (given.empty()) {
    for (int version = oldest_version; version <= kNewestVersion; ++version) {
      paths.push_back(absl::StrFormat("/usr/lib/postgresql/%d/bin/pg_dump", version));
      paths.push_back(absl::StrFormat("/usr/pgsql-%d/bin/pg_dump", version));
    }
  }
  for (const absl::string_view directory :
       absl::StrSplit(absl::NullSafeStringView(std::getenv("PATH")), ':', absl::SkipEmpty())) {
    paths.push_back(absl::StrCat(directory, "/", given.empty() ? "pg_dump" : given));
  }
  return paths;
}

// 0 if it is no pg_dump.
int MajorVersion(const std::string& path, const std::stop_token& stop) {
  if (access(path.c_str(), X_OK) != 0) return 0;
  const std::string banner = RunProgram({.arguments = {path, "--version"}}, "", stop).value_or("");
  constexpr absl::string_view kPrefix = "pg_dump (PostgreSQL) ";
  if (!absl::StartsWith(banner, kPrefix)) return 0;
  return static_cast<int>(std::strtol(&banner[kPrefix.size()], nullptr, 10));
}

// Whether the entry is a trigger of the fence, or an event trigger of capture.
bool IsOwnTrigger(const TocEntry& entry) {
  if (!entry.IsOneOf({"TRIGGER", "EVENT TRIGGER"})) return false;
  const std::vector<pg::Token> tokens = pg::Tokenize(entry.sql);
  return absl::c_adjacent_find(tokens, [](const pg::Token& first, const pg::Token& second) {
           const absl::string_view schema =
               absl::StripPrefix(absl::StripSuffix(second.text, "\""), "\"");
           return first.Is("FUNCTION") &&
                  (schema == catalog::kFenceSchema || schema == catalog::kCaptureSchema);
         }) != tokens.end();
}

}  // namespace

absl::StatusOr<std::string> FindPgDump(const std::string& given, const pg::Connection& source) {
  const int wanted = source.server_version() / 10000;
  std::map<int, std::string> found;
  for (const std::string& path : Candidates(given, wanted)) {
    found.emplace(MajorVersion(path, source.stop()), path);
    if (found.contains(wanted)) break;
  }
  RETURN_IF_ERROR(CheckStop(source.stop()));
  if (const auto best = found.lower_bound(wanted); best != found.end()) return best->second;
  return Refusal(
      absl::StrFormat("copying the schema takes pg_dump %d or later, and %s", wanted,
                      given.empty() ? "none was found" : "\"" + given + "\" is not one"),
      absl::StrFormat("Install PostgreSQL %d's client programs, or give the path of their pg_dump "
                      "as --pg-dump.",
                      wanted));
}

absl::StatusOr<std::vector<TocEntry>> DumpSchema(const std::string& pg_dump,
                                                 const pg::Connection& source,
                                                 const std::string& lc_monetary,
                                                 const std::vector<catalog::TableName>& excluded) {
  // Any user can read a command line, so the connection goes in the environment. What has no
  // variable there goes in a service file, which cannot hold every text.
  std::map<std::string, std::string> parameters = source.Parameters();
  parameters["options"] +=
      " -c standard_conforming_strings=on -c idle_session_timeout=0 -c lc_monetary=" +
      absl::StrReplaceAll(lc_monetary, {{" ", "\\ "}});
  std::vector<std::string> environment = pg::MoveToEnvironment(parameters);
  environment.emplace_back("PGSERVICEFILE=/dev/stdin");
  std::string service = "[pgbarge]\n";
  for (const auto& [keyword, value] : parameters) {
    absl::StrAppend(&service, keyword, "=", value, "\n");
  }
  SpawnOptions options = {
      .arguments = {pg_dump, "--dbname=service=pgbarge", "--no-password", "--format=custom",
                    "--schema-only", "--no-publications", "--no-subscriptions",
                    absl::StrCat("--lock-wait-timeout=", absl::ToInt64Milliseconds(kMaxLockWait)),
                    absl::StrCat("--exclude-schema=", catalog::kStateSchema),
                    absl::StrCat("--exclude-schema=", catalog::kFenceSchema),
                    absl::StrCat("--exclude-schema=", catalog::kCaptureSchema),
                    "--encoding=" + source.Setting("client_encoding")},
      .environment = environment};
  for (const catalog::TableName& table : excluded) {
    options.arguments.push_back("--exclude-table=" + table.Quoted());
  }
  const absl::Time start = MonotonicNow();
  const absl::StatusOr<std::string> archive = RunProgram(options, service, source.stop());
  const absl::string_view error_text = archive.status().message();
  if (MonotonicNow() - start >= kMaxLockWait && absl::StrContains(error_text, "LOCK TABLE") &&
      !absl::StrContains(error_text, "permission denied")) {
    return pg::LockWaitError("could not read the schema, as a table is locked on the source");
  }
  RETURN_IF_ERROR(archive.status());
  ASSIGN_OR_RETURN(std::vector<TocEntry> entries, ReadArchive(*archive));
  // That is how PostgreSQL 14 creates it. A newer pg_dump takes it for the user's choice.
  std::erase_if(entries, [&](const TocEntry& entry) {
    return source.server_version() < 150000 && entry.type == "SCHEMA" && entry.tag == "public" &&
           entry.owner == "postgres" && absl::StartsWith(entry.sql, "--");
  });
  std::erase_if(entries, IsOwnTrigger);
  return entries;
}

}  // namespace pgbarge::tablesync
