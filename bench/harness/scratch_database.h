// Temporary databases for the benchmarks, on a throwaway cluster or on a user's server.
#ifndef PGBARGE_BENCH_HARNESS_SCRATCH_DATABASE_H_
#define PGBARGE_BENCH_HARNESS_SCRATCH_DATABASE_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "bench/harness/address.h"

namespace pgbarge::bench {

// A database that is dropped with this object, along with its slots and subscriptions, even after a
// stop request.
class ScratchDatabase {
 public:
  // Creates database `name` from template `original`. `server` is the address of any other database
  // there. Fails if `name` exists.
  static absl::StatusOr<std::unique_ptr<ScratchDatabase>> Create(
      const Address& server, const std::string& name, const std::string& original = "template0");
  ScratchDatabase(const ScratchDatabase&) = delete;
  ScratchDatabase& operator=(const ScratchDatabase&) = delete;
  ~ScratchDatabase();

  const std::string& name() const { return name_; }
  Address address() const { return server_.In(name_); }

 private:
  ScratchDatabase(Address server, std::string name)
      : server_(std::move(server)), name_(std::move(name)) {}
  absl::Status Drop() const;

  Address server_;
  std::string name_;
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_HARNESS_SCRATCH_DATABASE_H_
