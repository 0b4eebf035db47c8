// An owning wrapper for PGresult, and typed access to its rows.
#ifndef PGBARGE_LIB_PG_RESULT_H_
#define PGBARGE_LIB_PG_RESULT_H_

#include <libpq-fe.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "lib/base/collect.h"

namespace pgbarge::pg {

// One row of a result in text format. Valid as long as its Result is.
class Row {
 public:
  Row(const PGresult* result, int index) : result_(result), index_(index) {}

  bool IsNull(int column) const { return PQgetisnull(result_, index_, column) != 0; }
  // NULL reads as "", 0 and false.
  std::string Text(int column) const { return Chars(column); }
  int64_t Int(int column) const { return std::strtoll(Chars(column), nullptr, 10); }
  Oid ObjectId(int column) const { return static_cast<Oid>(Int(column)); }
  bool Bool(int column) const { return *Chars(column) == 't'; }

 private:
  const char* Chars(int column) const {
    const char* chars = PQgetvalue(result_, index_, column);
    return chars != nullptr ? chars : "";
  }

  const PGresult* result_;
  int index_;
};

// Owns a PGresult, or nothing.
class Result {
 public:
  explicit Result(PGresult* result = nullptr) : result_(result) {}

  PGresult* get() const { return result_.get(); }
  ExecStatusType status() const { return PQresultStatus(get()); }

  int size() const { return PQntuples(get()); }
  bool empty() const { return size() == 0; }
  int columns() const { return PQnfields(get()); }
  Row front() const { return {get(), 0}; }
  std::vector<Row> rows() const {
    std::vector<Row> rows;
    rows.reserve(size());
    for (int i = 0; i < size(); ++i) rows.emplace_back(get(), i);
    return rows;
  }

  // The distinct OIDs in a column.
  std::set<Oid> ObjectIds(int column = 0) const {
    return CollectSet(rows(), [&](Row row) { return row.ObjectId(column); });
  }

  // The distinct values in a column.
  std::set<std::string> Texts(int column = 0) const {
    return CollectSet(rows(), [&](Row row) { return row.Text(column); });
  }

  // How many rows the command inserted, updated, deleted, copied or selected.
  uint64_t affected_rows() const { return std::strtoull(PQcmdTuples(get()), nullptr, 10); }

 private:
  struct Clear {
    void operator()(PGresult* result) const { PQclear(result); }
  };
  std::unique_ptr<PGresult, Clear> result_;
};

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_RESULT_H_
