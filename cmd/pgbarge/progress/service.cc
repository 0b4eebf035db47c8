#include "cmd/pgbarge/progress/service.h"

#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cmd/pgbarge/progress/view.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::cli {

absl::StatusOr<bool> ServiceReporter::HasRunBefore() const {
  if (state_file_.empty()) return false;
  if (access(state_file_.c_str(), F_OK) == 0) return true;
  const std::string directory = std::filesystem::absolute(state_file_).parent_path();
  if (access(directory.c_str(), W_OK) == 0) return false;
  return SystemError(errno, "--state-file: cannot write in " + directory);
}

void ServiceReporter::Report(const replicator::Progress& progress) {
  if (!state_file_.empty() && progress.position != Lsn()) {
    std::ofstream file(std::exchange(state_file_, ""));
    file << "While this file exists, pgbarge does not set up its replication afresh.\n"
         << std::flush;
    LOG_IF(WARNING, !file) << "could not write the file that --state-file names";
  }
  const bool is_ready = progress.connected || progress.reconnects > 0;
  if (!is_ready || MonotonicNow() < next_notice_) return;
  next_notice_ = MonotonicNow() + absl::Seconds(1);
  const std::string state = progress.connected
                                ? absl::StrReplaceAll(PhaseName(progress.phase), {{"_", " "}})
                                : "reconnecting";
  sd_notify(0,
            absl::StrCat("READY=1\nWATCHDOG=1\nSTATUS=", state,
                         progress.lag_bytes ? ", lag " + FormatByteSize(*progress.lag_bytes) : "")
                .c_str());
}

}  // namespace pgbarge::cli
