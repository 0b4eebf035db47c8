#include "absl/strings/match.h"
#include "lib/apply/plan/testing.h"
#include "lib/apply/sql/deferrable.h"
#include "lib/apply/sql/dml.h"
#include "lib/apply/sql/find_row.h"
#include "lib/apply/sql/fragments.h"
#include "lib/base/testing.h"
#include "lib/pg/tokens.h"

namespace pgbarge::apply {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using Kind = Step::Kind;

constexpr catalog::WireType kInteger = {.oid = 23, .array_oid = 1007};

// A table of two integer columns. `key` is its unique key, or else whole rows are matched.
TablePlan TwoColumns(bool has_unique_key, const std::string& table = "t1",
                     const std::string& key = "id", const std::string& value = "n") {
  TablePlan plan = {.target = {.oid = 1, .name = {table, table}},
                    .binary = true,
                    .key_is_unique = has_unique_key,
                    .matches_whole_rows = !has_unique_key,
                    .is_key = {true, !has_unique_key}};
  for (const std::string& name : {key, value}) {
    plan.target.columns.push_back({.name = name, .type_oid = kInteger.oid, .type_sql = "integer"});
    plan.columns.push_back({.position = plan.columns.size(),
                            .target = plan.target.columns.back(),
                            .type = {.base = kInteger, .base_sql = "pg_catalog.int4"},
                            .wire = kInteger});
  }
  plan.key = plan.columns;
  if (!has_unique_key) return plan;
  plan.key.resize(1);
  plan.key[0].equals_sql = "OPERATOR(pg_catalog.=)";
  plan.constraints.immediate = {{.name = key,
                                 .table_sql = plan.target.OnlySql(),
                                 .condition_sql = "true",
                                 .terms = {{pg::QuoteIdentifier(key), "OPERATOR(pg_catalog.=)"}}}};
  return plan;
}

RowParameters RowsOf(const TablePlan& plan, Kind kind, bool resolving = false,
                     size_t rows = Shape::kArrays, Shape::Column second = Shape::Column::kSent) {
  Shape shape = {.plan = &plan, .kind = kind, .resolving = resolving, .rows = rows};
  if (kind != Kind::kDelete) shape.columns = {Shape::Column::kSent, second};
  return RowParameters(shape);
}

std::string SqlOf(const std::vector<Statement>& statements) {
  return Join(
      statements, [](const Statement& statement) { return statement.with + statement.sql; }, "\n");
}

// The SQL of every builder, in every variant, for a table with these names.
std::vector<std::string> AllSql(const std::string& table, const std::string& key,
                                const std::string& value) {
  std::vector<std::string> all;
  for (const int variant : {0, 1, 2, 3}) {
    TablePlan plan = TwoColumns(variant != 0, table, key, value);
    plan.columns[1].target.identity_always = variant == 2;
    if (variant == 3) plan.constraints.deferrable = plan.constraints.immediate;
    for (const OnConflict on_conflict :
         {OnConflict::kStop, OnConflict::kSkip, OnConflict::kOverwrite}) {
      const Policy policy = {.on_conflict = on_conflict};
      if (plan.tracks_rows()) all.push_back(SqlOf(BuildDeferredCheck(plan, policy)));
      for (const Kind kind : {Kind::kInsert, Kind::kUpdate, Kind::kDelete}) {
        for (const size_t count : {size_t{1}, Shape::kArrays}) {
          const RowParameters rows = RowsOf(plan, kind, true, count, Shape::Column::kEither);
          all.push_back(SqlOf(BuildWrites(rows, policy)) + SqlOf(BuildProbe(rows)) + " " +
                        BuildKeyText(rows).sql);
          all.push_back(SqlOf(BuildWrites(RowsOf(plan, kind, false, count), policy)));
        }
      }
    }
  }
  return all;
}

// `sql` with the contents of its quoted names and literals left out.
std::string Skeleton(const std::string& sql) {
  return Join(
      pg::Tokenize(sql),
      [](const pg::Token& token) {
        const bool is_quoted =
            token.kind == pg::Token::Kind::kQuotedName || token.kind == pg::Token::Kind::kLiteral;
        return std::string(is_quoted ? token.text.substr(0, 1) : token.text);
      },
      " ");
}

TEST(ApplySqlTest, NoNameCanChangeTheStructureOfAStatement) {
  const std::vector<std::string> plain = AllSql("t1", "a", "b");
  const std::vector<std::string> hostile =
      AllSql(R"(x"; DROP TABLE y; --)", R"(a'); /* %s $1 \)", "b\"'\n$$");
  ASSERT_EQ(plain.size(), hostile.size());
  for (size_t i = 0; i < plain.size(); ++i) {
    ASSERT_NE(plain[i], hostile[i]);
    ASSERT_EQ(Skeleton(hostile[i]), Skeleton(plain[i])) << hostile[i];
  }
}

TEST(ApplySqlTest, EveryParameterIsUsedAndHasAType) {
  const TablePlan plan = TwoColumns(true);
  for (const Kind kind : {Kind::kInsert, Kind::kUpdate, Kind::kDelete}) {
    for (const size_t count : {size_t{1}, size_t{3}, Shape::kArrays}) {
      const RowParameters rows = RowsOf(plan, kind, true, count, Shape::Column::kEither);
      const std::string sql = rows.Sql();
      const size_t parameters = rows.ParameterTypes().size();
      EXPECT_EQ(absl::c_count(sql, '$'), parameters) << sql;
      EXPECT_THAT(sql, HasSubstr(absl::StrCat("$", parameters, ")")));
    }
  }
}

TEST(ApplySqlTest, UniqueKeyFindsTheRowByItsOldKeyAlone) {
  const TablePlan plan = TwoColumns(true);
  EXPECT_THAT(
      HasOldKeySql(plan),
      AllOf(HasSubstr(R"(t."id")"), HasSubstr(RowParameters::OldValue(plan.key[0])),
            Not(HasSubstr(R"("n")")), Not(HasSubstr(RowParameters::NewValue(plan.key[0])))));
  for (const Kind kind : {Kind::kUpdate, Kind::kDelete}) {
    EXPECT_THAT(SqlOf(BuildWrites(RowsOf(plan, kind), {})),
                HasSubstr("WHERE " + HasOldKeySql(plan)));
  }
}

TEST(ApplySqlTest, WithoutAUniqueKeyEachChangeGetsOneOfTheEqualRows) {
  const TablePlan plan = TwoColumns(false);
  const auto by_ctid = AllOf(HasSubstr("WHERE " + IsAt("v")), HasSubstr(R"(ROW(t."id", t."n"))"));
  EXPECT_THAT(SqlOf(BuildWrites(RowsOf(plan, Kind::kDelete, false, 1), {})),
              AllOf(by_ctid, HasSubstr("LIMIT 1")));
  EXPECT_THAT(SqlOf(BuildWrites(RowsOf(plan, Kind::kDelete), {})),
              AllOf(by_ctid, HasSubstr(Equals("v.nth", "own.nth"))));
}

TEST(ApplySqlTest, WritesReachPartitionsButNotInheritanceChildren) {
  TablePlan plan = TwoColumns(true);
  for (const Kind kind : {Kind::kUpdate, Kind::kDelete}) {
    plan.target.kind = catalog::Table::Kind::kOrdinary;
    EXPECT_THAT(SqlOf(BuildWrites(RowsOf(plan, kind), {})), HasSubstr(R"(ONLY "t1"."t1")"));
    plan.target.kind = catalog::Table::Kind::kPartitioned;
    EXPECT_THAT(SqlOf(BuildWrites(RowsOf(plan, kind), {})), Not(HasSubstr("ONLY")));
  }
}

TEST(ApplySqlTest, UnchangedToastIsNeverOverwritten) {
  const TablePlan plan = TwoColumns(true);
  TestOperations changes;
  changes.Update(plan, {"1", TestOperations::kUnchanged});
  const auto update_sql = [&] {
    const Schedule schedule = Merge(changes.operations);
    absl::Span<const Row* const> rows = schedule.steps.at(0).rows;
    return SqlOf(BuildWrites(RowParameters(Shape::Of(schedule.steps[0], rows)), {}));
  };
  EXPECT_THAT(update_sql(), Not(HasSubstr(R"("n")")));
  changes.Update(plan, {"2", "5"});
  EXPECT_THAT(update_sql(),
              HasSubstr(R"("n" = CASE WHEN )" + RowParameters::IsUnchanged(plan.columns[1]) +
                        R"( THEN t."n")"));
}

TEST(ApplySqlTest, OnlyOverwriteTouchesTheRowThatAnInsertConflictsWith) {
  const TablePlan plan = TwoColumns(true);
  const RowParameters rows = RowsOf(plan, Kind::kInsert, true);
  const auto leaves_it = AllOf(Not(HasSubstr("UPDATE")), Not(HasSubstr("DELETE")));
  EXPECT_THAT(SqlOf(BuildWrites(rows, {.on_conflict = OnConflict::kStop})), leaves_it);
  EXPECT_THAT(SqlOf(BuildWrites(rows, {.on_conflict = OnConflict::kSkip})), leaves_it);
  // The row that is lost must be recorded while it is still there.
  const std::vector<Statement> overwrite =
      BuildWrites(rows, {.on_conflict = OnConflict::kOverwrite});
  EXPECT_TRUE(overwrite.at(0).result.records);
  EXPECT_THAT(overwrite.at(0).sql, leaves_it);
  EXPECT_THAT(overwrite.at(1).sql, HasSubstr("UPDATE"));
}

TEST(ApplySqlTest, ProbeOnlyReadsAndIsOmittedWhereNothingCanConflict) {
  const TablePlan plan = TwoColumns(true);
  for (const Kind kind : {Kind::kInsert, Kind::kUpdate, Kind::kDelete}) {
    EXPECT_TRUE(absl::StartsWith(SqlOf(BuildProbe(RowsOf(plan, kind))), "SELECT "));
  }
  const TablePlan keyless = TwoColumns(false);
  EXPECT_THAT(BuildProbe(RowsOf(keyless, Kind::kInsert)), IsEmpty());
}

TEST(ApplySqlTest, NullCasesStayFewHoweverManyColumnsMayBeNull) {
  std::vector<size_t> branches;
  for (const size_t columns : {0, 1, 2, 30}) {
    const std::vector<KeyCondition> conditions(columns, {"a = b", "a", "b", true});
    size_t& count = branches.emplace_back();
    ForEachNullCase(conditions, [&](const std::string& where) {
      ++count;
      return where;
    });
  }
  EXPECT_THAT(branches, ElementsAre(1, 2, 4, 8));
}

}  // namespace

}  // namespace pgbarge::apply
