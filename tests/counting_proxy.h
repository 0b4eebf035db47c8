#ifndef PGBARGE_TESTS_COUNTING_PROXY_H_
#define PGBARGE_TESTS_COUNTING_PROXY_H_

#include <atomic>
#include <list>
#include <string>
#include <thread>

#include "lib/base/file_descriptor.h"
#include "lib/sandbox/cluster.h"

namespace pgbarge::test {

// Stands before a cluster, on loopback, and counts the messages after which a client must wait.
class CountingProxy {
 public:
  explicit CountingProxy(const sandbox::Cluster& cluster);

  std::string Uri(const std::string& database) const;
  int round_trips() const { return round_trips_; }
  int commits() const { return commits_; }

 private:
  void Serve(const FileDescriptor& client);
  // Counts and removes the whole messages at the front of `input`.
  void Count(std::string& input);

  const sandbox::Cluster& cluster_;
  FileDescriptor listener_;
  int port_ = 0;
  std::atomic<int> round_trips_ = 0;
  std::atomic<int> commits_ = 0;
  std::list<std::jthread> sessions_;
  std::jthread acceptor_;
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_COUNTING_PROXY_H_
