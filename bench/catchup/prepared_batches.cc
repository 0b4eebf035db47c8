#include "bench/catchup/prepared_batches.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "lib/base/file_descriptor.h"
#include "lib/base/status.h"
#include "lib/sandbox/cluster.h"

namespace pgbarge::bench {

absl::StatusOr<PreparedBatches> PreparedBatches::Prepare(const Workload& workload,
                                                         pg::Connection& server) {
  PreparedBatches batches(workload);
  std::string path = sandbox::TemporaryDirectory() + "/pgbarge-rows-XXXXXX";
  if (FileDescriptor(mkstemp(path.data())).valid()) {
    batches.file_.open(path);
    unlink(path.c_str());
  }
  for (const Workload::Rows& rows : workload.inserts) {
    std::streamsize& size = batches.sizes_.emplace_back();
    RETURN_IF_ERROR(server.CopyOut(
        "COPY (" + rows.query + ") TO STDOUT (FORMAT binary)", [&](absl::string_view row) {
          size += std::ssize(row);
          return batches.file_.write(row.data(), std::ssize(row))
                     ? absl::OkStatus()
                     : SystemError(errno, "could not write the rows to load to " + path);
        }));
  }
  return batches;
}

absl::Status PreparedBatches::Load(pg::Connection& server) {
  constexpr std::streamsize kMessageSize = 65536;
  std::string message;
  file_.seekg(0);
  RETURN_IF_ERROR(server.Run("BEGIN"));
  for (size_t i = 0; i < sizes_.size(); ++i) {
    RETURN_IF_ERROR(
        server.Run("COPY " + workload_->inserts[i].table + " FROM STDIN (FORMAT binary)"));
    for (std::streamsize left = sizes_[i]; left > 0; left -= kMessageSize) {
      message.resize(std::min(left, kMessageSize));
      if (!file_.read(message.data(), std::ssize(message))) {
        return SystemError(errno, "could not read the rows to load");
      }
      RETURN_IF_ERROR(server.PutCopyData(message));
    }
    RETURN_IF_ERROR(server.EndCopy().status());
  }
  return server.Run(workload_->updates + "; COMMIT");
}

}  // namespace pgbarge::bench
