#include "bench/catchup/source_database.h"

#include <cstdlib>
#include <random>

#include "absl/strings/str_format.h"
#include "lib/base/process.h"
#include "lib/base/status.h"
#include "lib/pg/connection_string.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::bench {
namespace {

constexpr const char* kIdentitySql = R"(
    DO $$ DECLARE keyless regclass; BEGIN
      FOR keyless IN SELECT c.oid FROM pg_class c
                     WHERE relkind = 'r' AND c.oid >= 16384 AND relreplident = 'd' AND NOT EXISTS (
                         SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary) LOOP
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', keyless);
      END LOOP;
    END $$)";

}  // namespace

SourceDatabase::SourceDatabase(const Servers& servers)
    : servers_(servers), name_(absl::StrFormat("pgbarge_bench_%08x", std::random_device()())) {}

absl::StatusOr<std::unique_ptr<SourceDatabase>> SourceDatabase::Create(const Servers& servers,
                                                                       const std::string& schema) {
  std::unique_ptr<SourceDatabase> created(new SourceDatabase(servers));
  RETURN_IF_ERROR(Annotate(created->MakeSource(schema), "could not set up the source"));
  RETURN_IF_ERROR(Annotate(created->MakeOriginal(), "could not set up the target"));
  ASSIGN_OR_RETURN(created->source_wal_, created->MakeMeter(servers.source, "source"));
  ASSIGN_OR_RETURN(created->target_wal_, created->MakeMeter(servers.target, "target"));
  RETURN_IF_ERROR(created->source().Run("CHECKPOINT"));
  RETURN_IF_ERROR(source::CreateSlot(created->source(), created->name_, /*temporary=*/false));
  return created;
}

absl::Status SourceDatabase::MakeSource(const std::string& schema) {
  ASSIGN_OR_RETURN(source_database_, ScratchDatabase::Create(servers_.source, name_));
  RETURN_IF_ERROR(
      RunClient({"psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file=-"}, schema, servers_.stop)
          .status());
  ASSIGN_OR_RETURN(source_, source_address().Connect(servers_.stop));
  RETURN_IF_ERROR(source().Run(kIdentitySql));
  RETURN_IF_ERROR(source().Run("VACUUM ANALYZE"));
  for (size_t half = 0; half < kHalves.size(); ++half) {
    ASSIGN_OR_RETURN(const pg::Result tables, source().Query(R"(
        SELECT ' FOR TABLE ' || string_agg('ONLY ' || oid::regclass, ', ') FROM (
            SELECT oid, row_number() OVER (ORDER BY oid) FROM pg_class
            WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384) tables
        WHERE row_number % 2 = $1)",
                                                             {absl::StrCat(half)}));
    RETURN_IF_ERROR(
        source().Run(absl::StrCat("CREATE PUBLICATION ", kHalves[half], tables.front().Text(0))));
  }
  return source().Run(absl::StrFormat("CREATE PUBLICATION %s FOR ALL TABLES", kPublication));
}

// By a copy, as the schema's script need not make the same rows twice.
absl::Status SourceDatabase::MakeOriginal() {
  ASSIGN_OR_RETURN(original_, ScratchDatabase::Create(servers_.target, name_ + "_original"));
  const auto run = [&](std::vector<std::string> arguments) {
    arguments.push_back("--slot=" + original_->name());
    ASSIGN_OR_RETURN(support::Process process,
                     StartPgbarge(source_address(), original_->address(), std::move(arguments)));
    return process.Wait(servers_.stop).status();
  };
  RETURN_IF_ERROR(run({"replicate", absl::StrCat("--publication=", kPublication), "--endpos=now",
                       "--no-owner", "--no-acl"}));
  return run({"drop"});
}

absl::StatusOr<WalMeter> SourceDatabase::MakeMeter(const Address& server, absl::string_view role) {
  ASSIGN_OR_RETURN(auto database,
                   ScratchDatabase::Create(server, absl::StrCat(name_, "_", role, "_wal")));
  const Address address = meter_databases_.emplace_back(std::move(database))->address();
  ASSIGN_OR_RETURN(pg::Connection connection, address.Connect(servers_.stop));
  return WalMeter::Create(std::move(connection));
}

absl::StatusOr<std::unique_ptr<ScratchDatabase>> SourceDatabase::NewTargetAndSlot() {
  const std::string name = absl::StrCat(name_, "_", ++targets_);
  RETURN_IF_ERROR(
      source().Query("SELECT pg_copy_logical_replication_slot($1, $2)", {name_, name}).status());
  return ScratchDatabase::Create(servers_.target, name, original_->name());
}

absl::Status SourceDatabase::ReleaseSlot(const std::string& slot) {
  return source()
      .Query(R"(SELECT pg_terminate_backend(active_pid, 60000) FROM pg_replication_slots
                WHERE slot_name = $1)",
             {slot})
      .status();
}

absl::StatusOr<uint64_t> SourceDatabase::CountChanges() {
  ASSIGN_OR_RETURN(const pg::Result count, source().Query(R"(
      SELECT count(*) FROM pg_logical_slot_peek_binary_changes(
          $1, NULL, NULL, 'proto_version', '1', 'publication_names', $2)
      WHERE chr(get_byte(data, 0)) IN ('I', 'U', 'D'))",
                                                          {name_, kPublication}));
  return count.front().Int(0);
}

std::string SourceDatabase::SearchPath() const {
  return absl::StrCat("PATH=", servers_.bin_directory, servers_.bin_directory.empty() ? "" : ":",
                      absl::NullSafeStringView(std::getenv("PATH")));
}

absl::StatusOr<std::string> SourceDatabase::RunClient(std::vector<std::string> arguments,
                                                      absl::string_view input,
                                                      const std::stop_token& stop) const {
  const Address address = source_address();
  arguments.insert(arguments.begin(), "/usr/bin/env");
  arguments.push_back(pg::WithoutSecrets(address.ConnectionString()));
  return RunProgram({.arguments = std::move(arguments),
                     .environment = {SearchPath(), "PGPASSWORD=" + address.password()}},
                    input, stop);
}

absl::StatusOr<support::Process> SourceDatabase::StartPgbarge(
    const Address& source, const Address& target, std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), servers_.pgbarge);
  return support::Process::Start(arguments,
                                 {SearchPath(), "PGBARGE_SOURCE=" + source.ConnectionString(),
                                  "PGBARGE_TARGET=" + target.ConnectionString()});
}

}  // namespace pgbarge::bench
