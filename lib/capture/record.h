// What capture writes after a command: the state of each object that the command has changed.
//
// A record travels as a row of table pgbarge_capture.ddl, of kind "record". If it announces rows,
// it is followed by rows of kind "rows", and then by one of kind "end" that lists the tables whose
// rows are complete.
#ifndef PGBARGE_LIB_CAPTURE_RECORD_H_
#define PGBARGE_LIB_CAPTURE_RECORD_H_

#include <array>
#include <map>
#include <string>
#include <vector>

#include "lib/capture/json.h"
#include "lib/catalog/tables.h"

namespace pgbarge::capture {

// What a command has done to a table, as far as it concerns one reader.
struct TableNews {
  Oid oid = 0;
  catalog::TableName name;
  // lib/ddl sets these two: its name on the target, and the condition for this source's rows there.
  catalog::TableName target_name;
  std::string own_rows;
  bool is_partitioned = false;
  bool is_selected = false;

  // The table under whose name its changes are now sent, or 0. That is itself, unless it is
  // published through its root.
  Oid sent_as = 0;
  Oid member = 0;            // The row of pg_publication_rel that lists `sent_as`, or 0.
  bool has_joined = false;   // The command has added it to the publication.
  bool is_filtered = false;  // The publication has a row filter or column list for it.

  bool is_whole = false;  // The record describes all its parts, as it may be new to the reader.
  std::vector<Oid> ancestors;  // Of a whole table.
  bool is_filled = false;      // The command has written all its rows, which no change shows.
  bool is_empty = false;       // It is known to have no rows.
  bool is_inline = false;      // Its rows follow the record.
  uint64_t rows = 0;  // How many a filled table has, to six digits. 0 if that is not known.
  std::vector<std::string> indexes;
};

// An object that a command has dropped.
struct Dropped {
  Oid catalog = 0;
  Oid oid = 0;
  int sub = 0;
  std::string type;
  std::string name;       // Its type and identity, as in "index public.orders_day".
  bool is_named = false;  // The command has named it, and not reached it by a dependency.
};

struct Record {
  std::string tag;            // As in "ALTER TABLE".
  std::string failure;        // If set, capture could not describe the command.
  std::vector<Json> objects;  // As in catalog/descriptions.h.
  std::vector<TableNews> tables;
  std::map<Oid, std::string> signatures;  // As in catalog/table_signature.h.
  std::vector<Dropped> dropped;
  std::vector<std::array<Oid, 3>> hidden;  // The addresses of the objects that column lists hide.
  std::string time_zone;

  // For a command on an object that has no description: the client's query, which may hold other
  // statements too, and how it was run. Empty if the command came from a function.
  std::string query;
  std::string search_path;
  std::string author;
};

// Parses the body of a row of kind "record", for the reader of `slot`. The record is empty, and has
// no tag, if capture did not know that reader.
absl::StatusOr<Record> ParseRecord(absl::string_view body, const std::string& slot);

// Some of a table's rows.
struct InlineRows {
  Oid table = 0;
  std::vector<std::string> columns;
  absl::string_view rows;  // A JSON array, with an array of texts and nulls for each row.
};

// Parses the body of a row of kind "rows". The result points into it.
absl::StatusOr<InlineRows> ParseRows(absl::string_view body);

// Returns the statement of `query` that begins with the words of the command tag. Empty unless
// there is exactly one.
std::string FindStatement(const std::string& query, const std::string& tag);

}  // namespace pgbarge::capture

#endif  // PGBARGE_LIB_CAPTURE_RECORD_H_
