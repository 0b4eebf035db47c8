// Decides how the tables of one record come by the rows that the WAL does not decode.
#ifndef PGBARGE_LIB_DDL_TABLE_ROWS_H_
#define PGBARGE_LIB_DDL_TABLE_ROWS_H_

#include <map>
#include <set>

#include "lib/capture/record.h"
#include "lib/ddl/alteration.h"
#include "lib/ddl/known_tables.h"
#include "lib/ddl/selection.h"
#include "lib/tablesync/replace.h"

namespace pgbarge::ddl {

// A table whose rows a command has written gets them in one of three ways:
//   - It is emptied, and loaded with the rows that follow the record.
//   - It is too large for that, and only types have changed. The target casts its own rows, and the
//     table is stale until it has been compared.
//   - It is emptied, and pending until it has been copied again.
class TableRows {
 public:
  struct Context {
    TargetSchema& schema;
    Baseline& baseline;
    KnownTables& known;
    Lsn commit_lsn;
    bool has_all_actions = true;  // Of the publication.
    // An earlier attempt has failed. Each table whose rows are in doubt is emptied and copied.
    bool empties_doubtful = false;
    mapping::TableMapping mapping;
  };

  TableRows(Context context, const capture::Record& record, const Selected& selected)
      : context_(std::move(context)), record_(record), selected_(selected) {}

  // Call this after Alteration::Prepare(). It empties the tables that need it.
  absl::Status Prepare(const std::vector<ObjectChange>& changes);
  const std::set<Oid>& emptied() const { return emptied_; }

  // Call this once the tables have their columns. It records the new ones.
  absl::Status Locate();

  // Loads some rows. Those of a table that does not expect any are ignored.
  absl::Status Load(const capture::InlineRows& rows);

  // `complete` has the tables whose rows have all come.
  absl::Status EndLoading(const std::set<Oid>& complete);

  // Whether the target kept rows that may be wrong, or be of a later point in the stream.
  bool has_doubtful_rows() const { return has_doubtful_rows_; }

  // Whether a table, or for a partitioned one any table, lacks the rows of this point in the
  // stream.
  bool IsUnsettled(Oid table) const;

 private:
  // What the record does to a table's columns.
  struct Columns {
    std::vector<std::string> names;
    bool adds_values = false;  // A new column has values that the target cannot compute.
    bool were_there = false;   // The target has made a change of them before the source.
  };

  bool IsUnsettled(const state::TableRecord& table) const;
  absl::Status Decide(const capture::TableNews& news, const Columns& columns,
                      const catalog::Table* table);
  absl::Status Fill(const capture::TableNews& news, const Columns& columns,
                    const catalog::Table& table, bool was_known);
  void Await(const capture::TableNews& news);
  absl::Status Keep(const capture::TableNews& news, const Columns& columns,
                    const catalog::Table& table);
  absl::StatusOr<bool> EmptyOrCast(const capture::TableNews& news, const Columns& columns,
                                   const catalog::Table& table, bool was_known);
  absl::Status CheckMayEmpty(const capture::TableNews& news, const catalog::Table& table,
                             const Columns& columns);
  absl::Status Empty(const capture::TableNews& news, const catalog::Table& table);
  void MarkPending(Oid table, bool replaces = true);
  void MarkStale(Oid table);

  Context context_;
  const capture::Record& record_;
  const Selected& selected_;
  std::set<Oid> emptied_;
  std::set<Oid> logged_again_;
  std::map<Oid, const capture::TableNews*> awaited_;
  std::map<catalog::TableName, catalog::Table> on_target_;
  std::map<Oid, tablesync::UncheckedConstraints> unchecked_;
  std::map<Oid, uint64_t> former_rows_;  // Of the emptied tables that the source has not counted.
  bool has_doubtful_rows_ = false;
};

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_TABLE_ROWS_H_
