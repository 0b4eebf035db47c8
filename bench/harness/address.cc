#include "bench/harness/address.h"

#include "absl/strings/str_cat.h"
#include "lib/base/status.h"
#include "lib/pg/connection_string.h"

namespace pgbarge::bench {

absl::StatusOr<Address> Address::Find(const std::string& connection_string,
                                      const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const pg::Connection connection,
                   pg::Connection::Open({.connection_string = connection_string, .stop = stop}));
  Address address;
  address.parameters_ = connection.Parameters();
  address.parameters_.erase("replication");
  address.parameters_.erase("fallback_application_name");
  return address;
}

Address Address::In(const std::string& database) const {
  Address other = *this;
  other.parameters_["dbname"] = database;
  return other;
}

Address Address::Through(int port) const {
  Address other = *this;
  other.parameters_.insert_or_assign("hostaddr", "127.0.0.1");
  other.parameters_["port"] = absl::StrCat(port);
  return other;
}

absl::StatusOr<pg::Connection> Address::Connect(const std::stop_token& stop) const {
  return pg::Connection::Open({.connection_string = ConnectionString(), .stop = stop});
}

std::string Address::ConnectionString() const {
  std::string pairs;
  for (const auto& [keyword, value] : parameters_) pg::AppendPair(keyword, value, pairs);
  return pairs;
}

}  // namespace pgbarge::bench
