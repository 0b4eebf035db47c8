#include "lib/sandbox/cluster.h"

#include <netinet/in.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/base/process.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::sandbox {
namespace {

// The keeper is a shell that runs every server program, one at a time. Its input ends however this
// process dies, and it then stops the server and removes the directory.
constexpr const char* kKeeperScript = R"(
    bin=$1 dir=$2
    trap '' PIPE
    cd / || exit
    while read -r request; do
      case $request in
        init) "$bin/initdb" -D "$dir/data" -U postgres -A scram-sha-256 \
                --pwfile="$dir/password" -E UTF8 --locale=C --no-sync ;;
        start) LD_PRELOAD=$(find "$dir" -maxdepth 1 -name preload.so) \
                 "$bin/pg_ctl" -D "$dir/data" -w -l "$dir/log" start ;;
        *) "$bin/pg_ctl" -D "$dir/data" -w -t 30 -m "$request" stop ;;
      esac </dev/null >>"$dir/log" 2>&1 && printf y || printf n
    done
    "$bin/pg_ctl" -D "$dir/data" -w -m immediate stop
    rm -rf "$dir")";

std::string Environment(const char* name) {
  return std::string(absl::NullSafeStringView(std::getenv(name)));
}

absl::StatusOr<std::string> FindBinDirectory(std::string given) {
  if (given.empty()) given = Environment("PGBARGE_PG_BIN");
  std::vector<std::string> candidates = {given};
  if (given.empty()) {
    candidates = absl::StrSplit(Environment("PATH"), ':', absl::SkipEmpty());
    for (int version = 30; version >= 14; --version) {
      candidates.push_back(absl::StrFormat("/usr/lib/postgresql/%d/bin", version));
    }
  }
  for (const std::string& candidate : candidates) {
    if (access((candidate + "/initdb").c_str(), X_OK) == 0) {
      return std::filesystem::absolute(candidate).string();
    }
  }
  return Refusal(given.empty() ? "cannot find PostgreSQL's server programs"
                               : absl::StrFormat("cannot find initdb in \"%s\"", given),
                 "Install the PostgreSQL server, or name the directory that holds its initdb in "
                 "PGBARGE_PG_BIN.");
}

// PostgreSQL refuses to run as root.
std::optional<User> ServerUser() {
  if (geteuid() != 0) return std::nullopt;
  constexpr User kNobody = {.uid = 65534, .gid = 65534};
  const passwd* postgres = getpwnam("postgres");
  return postgres != nullptr ? User{.uid = postgres->pw_uid, .gid = postgres->pw_gid} : kNobody;
}

absl::Status AppendToFile(const std::string& path, absl::string_view text) {
  std::ofstream file(path, std::ios::app);
  if (file << text << std::flush) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat("could not write \"%s\"", path));
}

}  // namespace

std::string TemporaryDirectory() {
  return Environment("TMPDIR").empty() ? "/tmp" : Environment("TMPDIR");
}

absl::StatusOr<std::unique_ptr<Cluster>> Cluster::Create(const ClusterOptions& options) {
  ASSIGN_OR_RETURN(const std::string bin_directory, FindBinDirectory(options.bin_directory));
  std::unique_ptr<Cluster> cluster(new Cluster());
  RETURN_IF_ERROR(cluster->StartKeeper(bin_directory));

  std::random_device random;
  for (int i = 0; i < 4; ++i) absl::StrAppendFormat(&cluster->password_, "%08x", random());
  const std::string password_file = cluster->directory_ + "/password";
  RETURN_IF_ERROR(AppendToFile(password_file, cluster->password_));
  // Whatever our umask, the server's user must read it. The directory keeps all others out.
  std::filesystem::permissions(password_file, std::filesystem::perms(0644));

  if (!options.preload.empty()) {
    const std::string library = cluster->directory_ + "/preload.so";
    RETURN_IF_ERROR(AppendToFile(library, options.preload));
    std::filesystem::permissions(library, std::filesystem::perms(0755));
  }

  RETURN_IF_ERROR(cluster->Ask("init"));
  RETURN_IF_ERROR(cluster->Configure(options.settings));
  RETURN_IF_ERROR(cluster->Start());
  return cluster;
}

absl::Status Cluster::StartKeeper(const std::string& bin_directory) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return SystemError(errno, "could not create a socket");
  }
  keeper_socket_ = FileDescriptor(ends[0]);
  const FileDescriptor its_end(ends[1]);

  const std::string parent = TemporaryDirectory();
  std::string directory = std::filesystem::absolute(parent) / "pgbarge-cluster-XXXXXX";
  const std::optional<User> user = ServerUser();
  if (mkdtemp(directory.data()) == nullptr ||
      (user && chown(directory.c_str(), user->uid, user->gid) != 0)) {
    const int error = errno;
    return WithHint(
        SystemError(error, absl::StrFormat("cannot create a cluster in \"%s\"", parent)),
        "Set TMPDIR to a writable directory.");
  }
  directory_ = directory;
  ASSIGN_OR_RETURN(
      keeper_,
      Spawn({.arguments = {"/bin/sh", "-c", kKeeperScript, "sh", bin_directory, directory_},
             .input = its_end.get(),
             .output = its_end.get(),
             .user = user,
             .detached = true}));
  return absl::OkStatus();
}

absl::Status Cluster::Configure(std::map<std::string, std::string> settings) {
  ASSIGN_OR_RETURN(port_, FreePort());
  settings["port"] = absl::StrCat(port_);
  settings["listen_addresses"] = "127.0.0.1";
  settings["unix_socket_directories"] = "";
  std::string text;
  for (const auto& [name, value] : settings) {
    absl::StrAppend(&text, name, " = ", pg::QuoteLiteral(value), "\n");
  }
  return AppendToFile(directory_ + "/data/postgresql.conf", text);
}

Cluster::~Cluster() {
  // Unlike close(), this works while a child that is being forked shares the descriptor.
  shutdown(keeper_socket_.get(), SHUT_WR);
  if (keeper_ > 0) waitpid(keeper_, nullptr, 0);
  // In case the keeper never started, or could not reach the directory.
  std::error_code ignored;
  if (!directory_.empty()) std::filesystem::remove_all(directory_, ignored);
}

absl::Status Cluster::Ask(absl::string_view request) {
  const std::string line = absl::StrCat(request, "\n");
  char answer = 0;
  if (send(keeper_socket_.get(), line.data(), line.size(), MSG_NOSIGNAL) > 0 &&
      recv(keeper_socket_.get(), &answer, 1, 0) == 1 && answer == 'y') {
    return absl::OkStatus();
  }
  constexpr size_t kLogTailBytes = 1000;
  const std::string log = Log();
  return Refusal(
      absl::StrFormat("step \"%s\" failed for the cluster in \"%s\":\n%s", request, directory_,
                      log.substr(log.size() - std::min(log.size(), kLogTailBytes))),
      "The server's user must be able to reach that directory and the server programs.");
}

absl::Status Cluster::Start() { return Ask("start"); }

absl::Status Cluster::Stop(StopMode mode) {
  return Ask(mode == StopMode::kFast ? "fast" : "immediate");
}

std::string Cluster::Uri(absl::string_view database) const {
  return absl::StrFormat("postgresql://postgres:%s@127.0.0.1:%d/%s", password_, port_, database);
}

std::string Cluster::Log() const {
  std::ostringstream text;
  text << std::ifstream(directory_ + "/log").rdbuf();
  return text.str();
}

absl::StatusOr<int> FreePort() {
  const FileDescriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
    return SystemError(errno, "could not find a free port");
  }
  return ntohs(address.sin_port);
}

}  // namespace pgbarge::sandbox
