#include "cmd/pgbarge/demo/shop.h"

#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::cli {

absl::Status CreateShop(pg::Connection& database) {
  return database.Run(R"(
      CREATE TABLE product (id int PRIMARY KEY, name text NOT NULL, sold int NOT NULL DEFAULT 0);
      CREATE TABLE customer (id serial PRIMARY KEY, email text UNIQUE);
      CREATE TABLE orders (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        customer_id int NOT NULL,
        product_id int NOT NULL,
        placed_at timestamptz NOT NULL DEFAULT now());

      INSERT INTO product SELECT n, 'product ' || n, 100 FROM generate_series(1, 1000) n;
      INSERT INTO customer (email) SELECT n || '@example.com' FROM generate_series(1, 10000) n;
      INSERT INTO orders (customer_id, product_id)
        SELECT 1 + n % 10000, 1 + n % 1000 FROM generate_series(1, 100000) n;

      ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customer,
                         ADD FOREIGN KEY (product_id) REFERENCES product;
      CREATE INDEX ON orders (customer_id);
      CREATE MATERIALIZED VIEW best_seller AS SELECT * FROM product ORDER BY sold DESC LIMIT 10;
      ANALYZE)");
}

absl::StatusOr<int64_t> PlaceOrder(pg::Connection& database) {
  ASSIGN_OR_RETURN(const pg::Result order, database.Execute(R"(
      WITH sale AS (UPDATE product SET sold = sold + 1
                    WHERE id = (SELECT 1 + floor(random() * 1000)::int) RETURNING id)
      INSERT INTO orders (customer_id, product_id)
        SELECT 1 + floor(random() * 10000), id FROM sale RETURNING id)"));
  return order.front().Int(0);
}

absl::Status KeepSelling(const std::string& connection_string, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(
      pg::Connection database,
      pg::Connection::OpenBare({.connection_string = connection_string, .allows_pooler = true}));
  while (Sleep(absl::Milliseconds(2), stop).ok()) {
    RETURN_IF_ERROR(PlaceOrder(database).status());
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::cli
