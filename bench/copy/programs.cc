#include "bench/copy/programs.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"

namespace pgbarge::bench {
namespace {

std::string UriWithoutPassword(const sandbox::Cluster& cluster) {
  return absl::StrFormat("postgresql://postgres@127.0.0.1:%d/%s", cluster.port(),
                         Programs::kDatabase);
}

std::string PasswordLine(const sandbox::Cluster& cluster) {
  return absl::StrFormat("127.0.0.1:%d:*:postgres:%s\n", cluster.port(), cluster.password());
}

// libpq ignores a password file that others may read.
absl::Status WritePrivateFile(const std::string& path, const std::string& text) {
  std::ofstream file(path);
  std::error_code error;
  std::filesystem::permissions(path, std::filesystem::perms(0600), error);
  if (!error && file << text << std::flush) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat("could not write \"%s\"", path));
}

}  // namespace

absl::StatusOr<Programs> Programs::Create(const sandbox::ClusterPair& servers, Options options) {
  Programs programs(servers, std::move(options));
  RETURN_IF_ERROR(WritePrivateFile(programs.ScratchPath("pgpass"),
                                   PasswordLine(*servers.source) + PasswordLine(*servers.target)));
  RETURN_IF_ERROR(WritePrivateFile(programs.ScratchPath("flags"),
                                   absl::StrJoin(programs.options_.pgbarge_flags, "\n")));
  return programs;
}

Programs::Programs(const sandbox::ClusterPair& servers, Options options)
    : servers_(&servers),
      options_(std::move(options)),
      source_(UriWithoutPassword(*servers.source)),
      target_(UriWithoutPassword(*servers.target)),
      environment_({"PGPASSFILE=" + ScratchPath("pgpass"),
                    "PGPASSWORD=", "XDG_DATA_HOME=" + ScratchPath("share"),
                    absl::StrCat("PATH=", servers.bin_directory, ":",
                                 absl::NullSafeStringView(std::getenv("PATH")))}) {}

// The cluster's directory goes however this process ends.
std::string Programs::ScratchPath(absl::string_view name) const {
  return absl::StrCat(servers_->source->directory(), "/", name);
}

absl::StatusOr<support::Cost> Programs::Finish(absl::StatusOr<support::Process> process) const {
  RETURN_IF_ERROR(process.status());
  ASSIGN_OR_RETURN(const support::Cost cost, process->Wait());
  if (options_.verbose) std::cerr << process->Output();
  return cost;
}

absl::StatusOr<support::Process> Programs::StartPgbarge(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), options_.pgbarge);
  arguments.insert(arguments.end(), {"--source=" + source_, "--target=" + target_,
                                     "--flagfile=" + ScratchPath("flags")});
  return support::Process::Start(arguments, environment_);
}

absl::StatusOr<support::Cost> Programs::Pgbarge(std::vector<std::string> arguments) const {
  return Finish(StartPgbarge(std::move(arguments)));
}

absl::StatusOr<support::Cost> Programs::Pgcopydb() const {
  const std::string work_directory = ScratchPath("pgcopydb");
  std::error_code ignored;
  std::filesystem::remove_all(work_directory, ignored);
  return Finish(support::Process::Start({options_.pgcopydb, "clone", "--source", source_,
                                         "--target", target_, "--dir", work_directory},
                                        environment_));
}

absl::StatusOr<support::Cost> Programs::DumpAndRestore() const {
  // Compressing into a pipe would only slow it down.
  constexpr const char* kPipeline =
      R"(pg_dump --format=custom --compress=0 "$1" | pg_restore --exit-on-error --dbname="$2")";
  return Finish(support::Process::Start(
      {"/bin/bash", "-o", "pipefail", "-c", kPipeline, "bash", source_, target_}, environment_));
}

}  // namespace pgbarge::bench
