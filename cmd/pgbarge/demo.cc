#include <filesystem>
#include <iostream>

#include "absl/strings/str_format.h"
#include "bench/race.h"
#include "cmd/cli/text.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/demo_migration.h"
#include "gflags/gflags.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"

DEFINE_uint64(rows, 500000, "How many rows to load for the race, from 1 to 20 million.");
DEFINE_string(pg_bin, "",
              "The directory of PostgreSQL's server programs. Default: $PGBARGE_PG_BIN, or else "
              "those in $PATH, or else Debian's newest.");

namespace pgbarge::cli {
namespace {

constexpr uint64_t kMostRows = 20'000'000;

uint64_t Wal(const bench::Entry& entry) { return entry.TypicalTurn().target_wal.bytes; }

void PrintRow(absl::string_view runner, const bench::Entry& entry) {
  std::cout << absl::StreamFormat("%-24s%9.2f%12.0f%13s\n", runner, entry.Seconds(),
                                  static_cast<double>(FLAGS_rows) / entry.Seconds(),
                                  FormatByteSize(Wal(entry)));
}

absl::Status ShowRace(const bench::Servers& servers, const std::stop_token& stop) {
  using Kind = bench::Runner::Kind;
  bench::Venue venue = {.pgbarge = std::filesystem::canonical("/proc/self/exe"),
                        .bin_directory = servers.bin_directory,
                        .stop = stop};
  ASSIGN_OR_RETURN(venue.source, bench::Address::Find(servers.source->Uri(), stop));
  ASSIGN_OR_RETURN(venue.target, bench::Address::Find(servers.target->Uri(), stop));
  ASSIGN_OR_RETURN(const bench::RaceResult race,
                   bench::Race(venue, bench::MakeWorkload("bulk", FLAGS_rows),
                               {{Kind::kTuned}, {Kind::kPgbarge}}, /*runs=*/1));
  const bench::Entry& built_in = race.entries[0];
  const bench::Entry& ours = race.entries[1];
  std::cout << absl::StreamFormat("\nCatching up on PostgreSQL %s\n\n%-24s%9s%12s%13s\n",
                                  servers.version, "", "seconds", "rows/s", "target WAL");
  PrintRow("built-in subscription", built_in);
  PrintRow("pgbarge", ours);
  std::cout << absl::StreamFormat(
      "\nBoth targets equal the source. pgbarge ran at %.2f times the speed of the\n"
      "subscription (binary, streaming), and wrote %.0f%% as much WAL.\n",
      race.SpeedUp(ours),
      100.0 * static_cast<double>(Wal(ours)) / static_cast<double>(Wal(built_in)));
  return absl::OkStatus();
}

absl::Status Run(const std::stop_token& stop) {
  if (FLAGS_rows == 0 || FLAGS_rows > kMostRows) {
    return absl::InvalidArgumentError(absl::StrFormat("--rows: give from 1 to %d", kMostRows));
  }
  std::cout << "Starting two throwaway clusters." << std::endl;
  ASSIGN_OR_RETURN(const bench::Servers servers, bench::StartServers(FLAGS_pg_bin, "256MB", stop));
  // The story is told on standard output, and the library's log would tell it twice.
  FLAGS_minloglevel = google::GLOG_ERROR;
  RETURN_IF_ERROR(ShowMigration(servers, stop));

  std::cout << "\n5. A race with a built-in subscription: loading " << Count(FLAGS_rows, "row")
            << " in one COPY" << std::endl;
  return ShowRace(servers, stop);
}

}  // namespace

Command DemoCommand() {
  return {.name = "demo",
          .headline = "Shows a whole migration on two throwaway clusters.",
          .summary =
              "Starts two throwaway clusters, and moves a shop that keeps selling from one to the "
              "other: copy, conflict, verify and cutover. Then it races a built-in subscription on "
              "a bulk load, and cleans up.",
          .example = "pgbarge demo --rows=2000000",
          .flags = {{"rows", "COUNT"}, {"pg_bin", "DIRECTORY"}},
          .run = &Run};
}

}  // namespace pgbarge::cli
