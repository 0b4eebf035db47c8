// Connection parameters that the benchmarks pass on to programs and subscriptions.
#ifndef PGBARGE_BENCH_HARNESS_ADDRESS_H_
#define PGBARGE_BENCH_HARNESS_ADDRESS_H_

#include <map>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::bench {

// How to reach a database, in a form that other programs and servers can be given.
class Address {
 public:
  // Connects once, to learn where `connection_string` leads.
  static absl::StatusOr<Address> Find(const std::string& connection_string,
                                      const std::stop_token& stop);

  Address In(const std::string& database) const;
  // Returns the address of this database through a proxy on a loopback port.
  Address Through(int port) const;

  absl::StatusOr<pg::Connection> Connect(const std::stop_token& stop) const;
  // The connection string. It has the password, so keep it out of command lines and messages.
  std::string ConnectionString() const;
  const std::string& password() const { return parameters_.at("password"); }

 private:
  std::map<std::string, std::string> parameters_;
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_HARNESS_ADDRESS_H_
