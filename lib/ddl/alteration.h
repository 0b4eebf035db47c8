// Makes the target's objects follow the descriptions in one record.
#ifndef PGBARGE_LIB_DDL_ALTERATION_H_
#define PGBARGE_LIB_DDL_ALTERATION_H_

#include <functional>
#include <set>
#include <vector>

#include "lib/capture/record.h"
#include "lib/ddl/baseline.h"
#include "lib/ddl/merge.h"
#include "lib/ddl/target_schema.h"

namespace pgbarge::ddl {

// One object of a record.
struct ObjectChange {
  Json before;                   // As it is stored. Null if the object is new to the target.
  Json after;                    // As the record has it.
  bool is_of_new_table = false;  // It is, or is part of, a table that was not carried before.

  // Alteration sets the rest.
  Json wanted;             // Null if the target lacks the object on purpose.
  bool was_there = false;  // The target had it before this record.
  bool is_adopted = false;
  bool is_owed = false;
  Json current;
  uint64_t current_as_of = 0;  // TargetSchema::statements() when `current` was read.
};

// The work has two halves, between which a table that was emptied can get its rows.
class Alteration {
 public:
  struct Context {
    TargetSchema& schema;
    Baseline& baseline;
    Policy policy;
    // Returns the description that the source gives now of the same object, or null.
    std::function<absl::StatusOr<Json>(const Json&)> describe_on_source;
    // Whether a source table's rows may not be those of this point in the stream yet.
    std::function<bool(Oid)> is_unsettled;
  };

  Alteration(Context context, const capture::Record& record, std::vector<ObjectChange> changes);

  // Finds the objects on the target, renames them, and decides what each is to become.
  absl::Status Prepare();

  // Creates and alters objects up to the columns of tables. `emptied` has the source's OIDs of the
  // tables that have no rows on the target.
  absl::Status DefineColumns(const std::set<Oid>& emptied);

  // Does the rest, and checks that the target has what was wanted.
  absl::Status Finish();

  const std::vector<ObjectChange>& changes() const { return changes_; }

 private:
  using Builder = absl::FunctionRef<Statements(const Json& have, const Json& want)>;
  using Kinds = std::initializer_list<const char*>;

  // The changes of these kinds that have work to do, parents first. Without kinds, all.
  std::vector<ObjectChange*> Select(Kinds kinds);
  absl::Status Refresh(const std::vector<ObjectChange*>& changes);
  absl::StatusOr<Rights> RightsOf(const ObjectChange& change);
  absl::Status Run(ObjectChange& change, const Statements& statements,
                   const std::string& settings = "");
  // Runs what `build` returns for each object of `kinds` that the target has or, with `or_lacks`,
  // lacks.
  absl::Status Apply(const std::vector<ObjectChange*>& changes, Builder build,
                     bool or_lacks = false);
  absl::Status Create(Kinds kinds);

  absl::Status Rename(ObjectChange& change, bool may_be_done);
  absl::Status RunText();
  absl::Status Decide(ObjectChange& change);
  absl::Status CheckIsSame(const ObjectChange& change) const;
  absl::Status Resolve(const ObjectChange& change, const Conflict& conflict) const;
  absl::Status DropUnavailable(ObjectChange& change);
  absl::Status SetExtensions();
  absl::Status CreateTables();
  absl::Status AddColumns();
  absl::Status SetColumnTypes(const std::set<Oid>& emptied);
  absl::Status SetConstraints(bool foreign_keys);
  absl::Status SetTriggers();
  absl::Status ReadBack();

  Context context_;
  const capture::Record& record_;
  std::vector<ObjectChange> changes_;
};

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_ALTERATION_H_
