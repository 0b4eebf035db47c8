// Random histories on few keys, cut into random batches: merged, they must end exactly where
// row-by-row apply ends. The tables here are plain vectors; tests/apply/model_test.cc uses servers.
#include <algorithm>
#include <array>
#include <optional>
#include <random>

#include "absl/algorithm/container.h"
#include "lib/apply/plan/merge.h"
#include "lib/apply/plan/policy.h"
#include "lib/apply/plan/testing.h"
#include "lib/base/testing.h"

namespace pgbarge::apply {
namespace {

using Values = TestOperations::Values;
using Matching = TestOperations::Matching;
using Rows = std::vector<Values>;

// A row is a key, a tag and two values that may be TOASTed.
constexpr size_t kWidth = 4;
constexpr size_t kTag = 1;
constexpr int kHistories = 3000;

// One row change, or one net change.
struct Edit {
  Step::Kind kind;
  Values old_row;
  Values new_row;
};

// What a server does with one change to one table.
struct Table {
  bool operator==(const Table& other) const { return absl::c_is_permutation(rows, other.rows); }
  friend void PrintTo(const Table& table, std::ostream* out) {
    *out << ::testing::PrintToString(table.rows);
  }

  Rows::iterator Find(const Values& old_row) {
    return absl::c_find_if(rows, [&](const Values& row) {
      return plan->matches_whole_rows ? row == old_row : row[0] == old_row[0];
    });
  }

  bool InConflict(const Values& a, const Values& b) const {
    return (plan->key_is_unique && a[0] == b[0]) ||
           (plan->has_other_constraints() && a[kTag] == b[kTag] &&
            a[kTag] != TestOperations::kNull);
  }

  // False at a conflict, which without a policy leaves the table in no particular state.
  bool Apply(const Edit& edit, std::optional<OnConflict> policy) {
    Values row = edit.new_row;
    Values old_row = plan->matches_whole_rows ? edit.old_row : Values();
    bool is_missing = false;
    if (edit.kind == Step::Kind::kUpdate || edit.kind == Step::Kind::kDelete) {
      const auto found = Find(edit.old_row);
      is_missing = found == rows.end();
      if (!is_missing) {
        old_row = *found;
        rows.erase(found);
      }
      if (edit.kind == Step::Kind::kDelete) return !is_missing;
    }
    for (size_t i = 0; i < old_row.size() && edit.kind == Step::Kind::kUpdate; ++i) {
      if (row[i] == TestOperations::kUnchanged) row[i] = old_row[i];
    }
    const bool overwrites = policy == OnConflict::kOverwrite;
    if (is_missing && (!overwrites || absl::c_count(row, TestOperations::kUnchanged) > 0)) {
      return false;
    }
    const auto conflicts = [&](const Values& other) { return InConflict(row, other); };
    const bool has_conflict = absl::c_any_of(rows, conflicts);
    if (has_conflict && !overwrites) {
      if (edit.kind == Step::Kind::kUpdate) rows.push_back(old_row);
      return false;
    }
    std::erase_if(rows, conflicts);
    if (edit.kind != Step::Kind::kCancelledInsert) rows.push_back(row);
    return !has_conflict && !is_missing;
  }

  const TablePlan* plan;
  Rows rows;
};

using Tables = std::vector<Table>;

Table& TableOf(const TablePlan* plan, Tables& tables) {
  return *absl::c_find_if(tables, [&](const Table& table) { return table.plan == plan; });
}

Edit EditOf(const Operation& operation) {
  constexpr std::array kKinds = {Step::Kind::kInsert, Step::Kind::kUpdate, Step::Kind::kDelete};
  return {kKinds.at(static_cast<size_t>(operation.kind)),
          TestOperations::ValuesOf(operation.key_row()),
          TestOperations::ValuesOf(operation.new_row)};
}

// The only barrier here truncates the first table.
void ApplyRowByRow(absl::Span<const Operation> operations, OnConflict policy, Tables& tables) {
  for (const Operation& operation : operations) {
    if (operation.barrier != nullptr) {
      tables[0].rows.clear();
    } else {
      TableOf(operation.plan, tables).Apply(EditOf(operation), policy);
    }
  }
}

void FillUnchanged(const Values& old_row, Values& row) {
  for (size_t i = 0; i < row.size(); ++i) {
    if (row[i] == TestOperations::kUnchanged) row[i] = old_row[i];
  }
}

// A statement finds all its old rows before it changes any, and then takes them in any order.
bool ApplyStep(const Step& step, OnConflict policy, std::mt19937_64& random, Table& table) {
  if (step.kind == Step::Kind::kVacatedKey) {
    return absl::c_all_of(step.rows, [&](const Row* row) {
      return table.Find(TestOperations::ValuesOf(row->first().key_row())) == table.rows.end();
    });
  }
  std::vector<Edit> edits;
  Table unclaimed = table;
  for (const Row* row : step.rows) {
    Edit& edit =
        edits.emplace_back(Edit{step.kind, TestOperations::ValuesOf(row->first().key_row()),
                                TestOperations::NewValuesOf(*row)});
    if (step.kind != Step::Kind::kUpdate && step.kind != Step::Kind::kDelete) continue;
    if (const auto found = unclaimed.Find(edit.old_row); found != unclaimed.rows.end()) {
      unclaimed.rows.erase(found);
      continue;
    }
    if (!step.resolving) return false;
    // It stays missing, even if another row of this step gets its values.
    if (table.plan->matches_whole_rows) FillUnchanged(edit.old_row, edit.new_row);
    edit.old_row[0] = "missing";
  }
  if (step.rekey == Step::Rekey::kByMove) {
    for (Edit& edit : edits) {
      FillUnchanged(*table.Find(edit.old_row), edit.new_row);
      edit.kind = Step::Kind::kInsert;
    }
    table = unclaimed;
  }
  // Resolving inserts that conflict with each other fail their statement.
  for (size_t i = 0; i < edits.size() && step.kind == Step::Kind::kInsert; ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (table.InConflict(edits[i].new_row, edits[j].new_row)) return false;
    }
  }
  std::shuffle(edits.begin(), edits.end(), random);
  return absl::c_all_of(edits, [&](const Edit& edit) {
    return table.Apply(edit, step.resolving ? std::optional(policy) : std::nullopt) ||
           step.resolving;
  });
}

// False, with nothing changed, if a step fails.
bool ApplyMerged(absl::Span<const Operation> operations, OnConflict policy, std::mt19937_64& random,
                 Tables& tables) {
  Tables result = tables;
  const Schedule schedule = Merge(operations, {.sorts = random() % 2 == 0});
  for (const Step& step : schedule.steps) {
    if (step.kind == Step::Kind::kBarrier) {
      result[0].rows.clear();
    } else if (!ApplyStep(step, policy, random, TableOf(step.plan(), result))) {
      return false;
    }
  }
  tables = result;
  return true;
}

// Changes tables at random, and notes what pgoutput would send.
class History : public TestOperations {
 public:
  History(uint64_t seed, bool with_unique_tags) : random(seed) {
    for (const Matching matching : {Matching::kUniqueKey, Matching::kUniqueKey,
                                    Matching::kKeyWithoutIndex, Matching::kWholeRow}) {
      plans_.push_back(Plan("t", matching, kWidth));
      if (with_unique_tags && Below(2) == 0) plans_.back().constraints.immediate.emplace_back();
      // Like a table with an array column, this one takes only so many rows in a statement.
      if (plans_.size() == 2) plans_.back().columns.back().wire.array_oid = 0;
      source.push_back({&plans_.back()});
    }
    Extend(20);
    operations.clear();
  }

  size_t Below(size_t bound) { return random() % bound; }

  void Extend(int changes) {
    for (int i = 0; i < changes; ++i) {
      if (Below(60) == 0) {
        source[0].rows.clear();
        operations.push_back({.kind = Operation::Kind::kBarrier, .barrier = &truncate_});
      } else {
        Change(source[Below(source.size())]);
      }
    }
  }

  std::mt19937_64 random;
  Tables source;

 private:
  std::string Value(size_t column) {
    return column > 0 && Below(5) == 0 ? kNull : absl::StrCat(Below(column <= kTag ? 5 : 2));
  }

  void Change(Table& table) {
    const TablePlan& plan = *table.plan;
    const size_t dice = table.rows.empty() ? 0 : Below(10);
    const Values old_row = dice < 3 ? Values() : table.rows[Below(table.rows.size())];
    const Values old_key = plan.matches_whole_rows || old_row.empty()
                               ? old_row
                               : Values{old_row[0], kNull, kNull, kNull};
    if (dice >= 8) {
      table.rows.erase(table.Find(old_row));
      return Delete(plan, old_key);
    }
    Values row = old_row.empty() ? Values(kWidth) : old_row;
    Values sent = row;
    for (size_t i = 0; i < kWidth; ++i) {
      if (old_row.empty() || Below(i == 0 ? 3 : 2) == 0) {
        sent[i] = row[i] = Value(i);
      } else if (i > kTag && row[i] != kNull && Below(3) > 0) {
        sent[i] = kUnchanged;
      }
    }
    Table after = table;
    if (!old_row.empty()) after.rows.erase(after.Find(old_row));
    // The source has a unique key even where the target lacks the index.
    if ((!plan.matches_whole_rows && after.Find(row) != after.rows.end()) ||
        !after.Apply({Step::Kind::kInsert, {}, row}, std::nullopt)) {
      return;
    }
    table = after;
    if (old_row.empty()) return Insert(plan, row);
    Update(plan, sent, plan.matches_whole_rows || row[0] != old_row[0] ? old_key : Values());
  }

  std::deque<TablePlan> plans_;
  Barrier truncate_;
};

struct Counts {
  int batches = 0;
  int failures = 0;
};

// Replays `history` on `target` in random batches, and compares after each one.
void Replay(History& history, OnConflict policy, bool with_suspects, Tables& target,
            Counts& counts) {
  for (absl::Span<Operation> rest = absl::MakeSpan(history.operations); !rest.empty();) {
    const absl::Span<Operation> batch = rest.subspan(0, 1 + history.Below(60));
    rest.remove_prefix(batch.size());
    // Any operation may be suspected, rightly or not.
    const size_t suspect_in_ten = with_suspects ? history.Below(11) : 0;
    for (Operation& operation : batch) {
      if (history.Below(10) < suspect_in_ten)
        operation.conflict_mode = Operation::ConflictMode::kResolve;
    }
    Tables expected = target;
    ApplyRowByRow(batch, policy, expected);
    ++counts.batches;
    if (!ApplyMerged(batch, policy, history.random, target)) {
      ++counts.failures;
      target = expected;
    }
    ASSERT_EQ(target, expected);
  }
}

class MergeModelTest : public ::testing::Test {
 protected:
  Counts ReplayOnEqualTargets(bool with_unique_tags, bool with_suspects) {
    Counts counts;
    for (int i = 0; i < kHistories && !HasFailure(); ++i) {
      History history(seeds_(), with_unique_tags);
      Tables target = history.source;
      history.Extend(150);
      Replay(history, i % 2 == 0 ? OnConflict::kSkip : OnConflict::kOverwrite, with_suspects,
             target, counts);
      EXPECT_EQ(target, history.source);
    }
    return counts;
  }

  std::mt19937_64 seeds_ = SeededRandom();
};

TEST_F(MergeModelTest, NeverFailsWithoutASecondUniqueConstraint) {
  EXPECT_EQ(ReplayOnEqualTargets(/*with_unique_tags=*/false, /*with_suspects=*/false).failures, 0);
}

TEST_F(MergeModelTest, UniqueValuesThatMoveFailTheStepOrEndRight) {
  const Counts counts = ReplayOnEqualTargets(/*with_unique_tags=*/true, /*with_suspects=*/false);
  EXPECT_GT(counts.failures, 0);
  EXPECT_LT(counts.failures, counts.batches / 2);
}

// A conflict that is only an artefact of the order would cost a row here.
TEST_F(MergeModelTest, SuspectsAreNeverInAConflictThatMergingMade) {
  const Counts counts = ReplayOnEqualTargets(/*with_unique_tags=*/true, /*with_suspects=*/true);
  EXPECT_LT(counts.failures, counts.batches / 2);
}

// There are no unique tags, as a conflict that the same batch undoes again may go unnoticed.
TEST_F(MergeModelTest, DivergedTargetEndsAsUnderRowByRowApply) {
  Counts counts;
  for (int i = 0; i < kHistories && !HasFailure(); ++i) {
    History history(seeds_(), /*with_unique_tags=*/false);
    Tables target = history.source;
    history.Extend(20);
    history.operations.clear();
    target[2] = history.source[2];  // Of two rows with one key, either may be matched.
    history.Extend(150);
    Replay(history, i % 2 == 0 ? OnConflict::kSkip : OnConflict::kOverwrite,
           /*with_suspects=*/true, target, counts);
  }
  EXPECT_GT(counts.failures, 0);
  EXPECT_LT(counts.failures, counts.batches / 2);
}

}  // namespace
}  // namespace pgbarge::apply
