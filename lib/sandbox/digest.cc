#include "lib/sandbox/digest.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"

namespace pgbarge::sandbox {

absl::StatusOr<std::map<std::string, std::string>> DigestTables(pg::Connection& connection,
                                                                Hashing hashing) {
  const char* hash = hashing == Hashing::kOfValues
                         ? "hash_record_extended(whole_row, 0)"
                         : "('x' || left(md5(textsend(whole_row::text)), 15))::bit(60)::int8";
  ASSIGN_OR_RETURN(const pg::Result tables, connection.Execute(R"(
      SELECT format('%I.%I', nspname, relname)
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      WHERE relkind = 'r' AND nspname !~ '^(pg_|pgbarge(_capture)?$|information_schema$)')"));
  std::map<std::string, std::string> digests;
  for (const pg::Row table : tables.rows()) {
    ASSIGN_OR_RETURN(
        const pg::Result digest,
        connection.Execute(absl::StrFormat(
            "SELECT count(*) || ' rows, checksum ' || coalesce(sum(%s), 0) FROM ONLY %s whole_row",
            hash, table.Text(0))));
    digests[table.Text(0)] = digest.front().Text(0);
  }
  return digests;
}

}  // namespace pgbarge::sandbox
