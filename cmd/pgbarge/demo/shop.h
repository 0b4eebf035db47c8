// The database and the application that the demo migrates.
#ifndef PGBARGE_CMD_PGBARGE_DEMO_SHOP_H_
#define PGBARGE_CMD_PGBARGE_DEMO_SHOP_H_

#include <cstdint>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::cli {

// Creates tables product, customer and orders, with rows, keys, indexes, sequences and a view.
absl::Status CreateShop(pg::Connection& database);

// Places one order, and returns its number.
absl::StatusOr<int64_t> PlaceOrder(pg::Connection& database);

// Places orders until a stop request, and leaves none in flight.
absl::Status KeepSelling(const std::string& connection_string, const std::stop_token& stop);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_DEMO_SHOP_H_
