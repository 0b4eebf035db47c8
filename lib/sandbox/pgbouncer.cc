#include "lib/sandbox/pgbouncer.h"

#include <libpq-fe.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "lib/base/process.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::sandbox {
namespace {

const char* FindPgBouncer() {
  for (const char* path :
       {"/usr/sbin/pgbouncer", "/usr/bin/pgbouncer", "/usr/local/bin/pgbouncer"}) {
    if (access(path, X_OK) == 0) return path;
  }
  return nullptr;
}

std::string ShellWord(const std::string& text) {
  return "'" + absl::StrReplaceAll(text, {{"'", "'\\''"}}) + "'";
}

}  // namespace

bool PgBouncer::IsInstalled() { return FindPgBouncer() != nullptr; }

absl::StatusOr<std::unique_ptr<PgBouncer>> PgBouncer::Start(const Cluster& cluster,
                                                            const std::string& database,
                                                            int pool_size) {
  if (!IsInstalled())
    return Refusal("cannot find PgBouncer", "Install it; Debian's package is pgbouncer.");
  std::unique_ptr<PgBouncer> pooler(new PgBouncer(cluster.directory(), pool_size));
  pooler->WriteSettings(pooler->file(), cluster, database);
  SpawnOptions options = {.arguments = {FindPgBouncer(), pooler->file()}, .leads_group = true};
  if (struct stat owner = {}; geteuid() == 0 && stat(cluster.directory().c_str(), &owner) == 0) {
    options.user = {.uid = owner.st_uid, .gid = owner.st_gid};
  }
  ASSIGN_OR_RETURN(pooler->pid_, Spawn(options));
  while (PQping(pooler->Uri().c_str()) != PQPING_OK) {
    if (waitpid(pooler->pid_, nullptr, WNOHANG) != 0) {
      pooler->pid_ = 0;
      return absl::FailedPreconditionError("PgBouncer did not start");
    }
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(5), {}));
  }
  return pooler;
}

PgBouncer::~PgBouncer() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string PgBouncer::CommandToPointAt(const Cluster& cluster, const std::string& database) const {
  const std::string other =
      absl::StrFormat("%s/pgbouncer-%d-%s.ini", directory_, cluster.port(), database);
  WriteSettings(other, cluster, database);
  return absl::StrFormat("cat %s >%s", ShellWord(other), ShellWord(file()));
}

void PgBouncer::WriteSettings(const std::string& path, const Cluster& cluster,
                              const std::string& database) const {
  std::ofstream(path) << absl::StreamFormat(
      "[databases]\npooled = host=127.0.0.1 port=%d dbname=%s user=postgres password=%s\n"
      "[pgbouncer]\nunix_socket_dir = %s\nauth_type = any\nadmin_users = postgres\npool_mode = "
      "transaction\n"
      "default_pool_size = %d\nserver_round_robin = 1\nignore_startup_parameters = "
      "replication,options\n",
      cluster.port(), database, cluster.password(), directory_, pool_size_);
  // The directory keeps all others out.
  chmod(path.c_str(), 0644);
}

}  // namespace pgbarge::sandbox
