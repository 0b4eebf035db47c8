#include "tests/support/slow_disk.h"

#include <cstdio>
#include <fstream>

namespace pgbarge::support {

SlowDisk::SlowDisk(const sandbox::Cluster& cluster)
    : switch_file_(cluster.directory() + "/data/slow_reads") {
  const std::ofstream created(switch_file_);
}

SlowDisk::~SlowDisk() { std::remove(switch_file_.c_str()); }

}  // namespace pgbarge::support
