// Makes a throwaway server's disk seem slow, as a cloud volume is for data that is not in memory.
#ifndef PGBARGE_TESTS_SUPPORT_SLOW_DISK_H_
#define PGBARGE_TESTS_SUPPORT_SLOW_DISK_H_

#include <string>

#include "absl/strings/string_view.h"
#include "lib/sandbox/cluster.h"

namespace pgbarge::support {

// Returns the library that a cluster needs as its ClusterOptions::preload for SlowDisk.
absl::string_view SlowDiskLibrary();

// While this object exists, each read that the server makes past its shared buffers takes half a
// millisecond more. Reads overlap freely, and writes are not delayed.
class SlowDisk {
 public:
  explicit SlowDisk(const sandbox::Cluster& cluster);
  SlowDisk(const SlowDisk&) = delete;
  SlowDisk& operator=(const SlowDisk&) = delete;
  ~SlowDisk();

 private:
  std::string switch_file_;
};

}  // namespace pgbarge::support

#endif  // PGBARGE_TESTS_SUPPORT_SLOW_DISK_H_
