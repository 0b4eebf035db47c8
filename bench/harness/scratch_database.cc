#include "bench/harness/scratch_database.h"

#include <iostream>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::bench {

absl::StatusOr<std::unique_ptr<ScratchDatabase>> ScratchDatabase::Create(
    const Address& server, const std::string& name, const std::string& original) {
  // Not to be interrupted, or else nobody would know whether there is one to drop.
  ASSIGN_OR_RETURN(pg::Connection admin, server.Connect({}));
  RETURN_IF_ERROR(admin.Run(absl::StrFormat(
      "CREATE DATABASE %s TEMPLATE %s", pg::QuoteIdentifier(name), pg::QuoteIdentifier(original))));
  return std::unique_ptr<ScratchDatabase>(new ScratchDatabase(server, name));
}

ScratchDatabase::~ScratchDatabase() {
  const absl::Status status = Drop();
  if (status.ok()) return;
  std::cerr << "could not drop database " << name_
            << ", whose slots keep WAL until you do: " << FirstLine(status) << "\n";
}

absl::Status ScratchDatabase::Drop() const {
  {
    ASSIGN_OR_RETURN(pg::Connection inside, address().Connect({}));
    // Their slots go with the source's database.
    RETURN_IF_ERROR(inside.Run(R"(
        DO $$ DECLARE name name; BEGIN
          FOR name IN SELECT subname FROM pg_subscription JOIN pg_database d ON d.oid = subdbid
                      WHERE datname = current_database() LOOP
            EXECUTE format('ALTER SUBSCRIPTION %1$I DISABLE; '
                'ALTER SUBSCRIPTION %1$I SET (slot_name = NONE); DROP SUBSCRIPTION %1$I', name);
          END LOOP;
        END $$;
        SELECT pg_terminate_backend(active_pid, 60000) FROM pg_replication_slots
        WHERE database = current_database())"));
  }
  ASSIGN_OR_RETURN(pg::Connection admin, server_.Connect({}));
  return admin.Run(absl::StrFormat("DROP DATABASE %s WITH (FORCE)", pg::QuoteIdentifier(name_)));
}

}  // namespace pgbarge::bench
