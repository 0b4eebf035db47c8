#include "tests/harness/database.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/base/testing.h"
#include "lib/base/wait.h"
#include "lib/sandbox/digest.h"

namespace pgbarge::test {
namespace {

// Splits at the semicolons outside '...', "...", $$...$$ and comments.
std::vector<std::string> SplitStatements(absl::string_view script) {
  std::vector<std::string> statements(1);
  while (!script.empty()) {
    size_t length = 1;
    for (const auto& [open, close] : {std::pair<absl::string_view, absl::string_view>{"'", "'"},
                                      {"\"", "\""},
                                      {"$$", "$$"},
                                      {"--", "\n"}}) {
      if (!absl::StartsWith(script, open)) continue;
      length =
          std::min(script.find(close, open.size()), script.size() - close.size()) + close.size();
    }
    absl::StrAppend(&statements.back(), script.substr(0, length));
    if (script.front() == ';') statements.emplace_back();
    script.remove_prefix(length);
  }
  if (absl::StripAsciiWhitespace(statements.back()).empty()) statements.pop_back();
  return statements;
}

pg::Connection ConnectTo(const std::string& uri) {
  return Must(pg::Connection::Open({.connection_string = uri}));
}

}  // namespace

void WaitUntil(const std::string& what, absl::FunctionRef<bool()> condition) {
  const absl::Time deadline = MonotonicNow() + absl::Minutes(3);
  while (!condition()) {
    if (MonotonicNow() > deadline) Must(absl::DeadlineExceededError("waited in vain for " + what));
    Must(Sleep(absl::Milliseconds(10), {}));
  }
}

Database::Database(sandbox::Cluster& cluster, const std::string& options) : cluster_(cluster) {
  static int count = 0;
  name_ = absl::StrCat("db", ++count);
  Must(ConnectTo(cluster_.Uri()).Run(absl::StrCat("CREATE DATABASE ", name_, " ", options)));
  session_ = Connect();
}

Database::~Database() {
  session_.reset();
  EXPECT_NO_THROW({
    pg::Connection admin = ConnectTo(cluster_.Uri());
    // It is refused for as long as a walsender holds one of its slots.
    WaitUntil("the database to go",
              [&] { return admin.Run("DROP DATABASE " + name_ + " (FORCE)").ok(); });
    Must(
        admin.Run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE "
                  "slot_name ~ '^pgbarge_stream_'"));
  });
}

pg::Connection Database::Connect() const { return ConnectTo(Uri()); }

std::string Database::Sql(const std::string& script) {
  pg::Result result;
  for (const std::string& statement : SplitStatements(script)) {
    result = Must(Annotate(session_->Execute(statement), statement));
  }
  std::vector<std::string> lines;
  for (const pg::Row row : result.rows()) {
    std::string& line = lines.emplace_back();
    for (int i = 0; i < result.columns(); ++i)
      absl::StrAppend(&line, i > 0 ? "|" : "", row.Text(i));
  }
  return absl::StrJoin(lines, "\n");
}

void Database::SetDefault(const std::string& setting) {
  Sql(absl::StrCat("ALTER DATABASE ", name_, " SET ", setting));
}

void Database::WaitForRow(const std::string& query) {
  WaitUntil(query, [&] { return !Must(session_->Execute(query)).empty(); });
}

Lsn Database::WalPosition() { return Must(Lsn::Parse(Sql("SELECT pg_current_wal_insert_lsn()"))); }

std::map<std::string, std::string> Database::Digest() {
  return Must(sandbox::DigestTables(*session_));
}

void Database::Restart(sandbox::Cluster::StopMode mode, const std::string& script) {
  Must(cluster_.Stop(mode));
  RunBeside(cluster_, script);
  Must(cluster_.Start());
  session_ = Connect();
}

}  // namespace pgbarge::test
