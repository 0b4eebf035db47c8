#include "lib/catalog/patterns.h"

#include "lib/base/testing.h"

namespace pgbarge::catalog {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> Expressions(absl::string_view list) {
  std::vector<std::string> expressions;
  for (const Pattern& pattern : Must(ParsePatterns(list))) {
    expressions.push_back(pattern.database + pattern.schema + pattern.table);
  }
  return expressions;
}

TEST(PatternsTest, WildcardsAndLetterCaseWorkOutsideQuotes) {
  EXPECT_THAT(Expressions("Sales.Order?_*"), ElementsAre("^(sales)$^(order._.*)$"));
  EXPECT_THAT(Expressions("db.s.a$b"), ElementsAre(R"(^(db)$^(s)$^(a\$b)$)"));
  EXPECT_THAT(Expressions(R"("A.*, ""b"""X)"), ElementsAre(R"(^(A\.\*, "b"x)$)"));
}

TEST(PatternsTest, OnlyCommasBetweenPatternsSplitThem) {
  EXPECT_THAT(Expressions(" a ,,\tb[0-9,]{1,3}\r\n, "), ElementsAre("^(a)$", "^(b[0-9,]{1,3})$"));
  EXPECT_THAT(Expressions(" , "), ElementsAre());
}

TEST(PatternsTest, MalformedOnesAreNamed) {
  for (const char* text : {"\"open", "a.b.c.d", "sales.", ".t", "\"\""}) {
    EXPECT_THAT(ParsePatterns(text).status(), StatusIs(absl::StatusCode::kInvalidArgument, text));
  }
}

TEST(PatternsTest, OrderAndSpellingDoNotMakeAnotherSelection) {
  const std::vector<Pattern> selection = Must(ParsePatterns("a,s.b"));
  EXPECT_TRUE(AreEquivalent(selection, Must(ParsePatterns(R"(S."b", A, a)"))));
  EXPECT_FALSE(AreEquivalent(selection, Must(ParsePatterns("a,b"))));
}

}  // namespace
}  // namespace pgbarge::catalog
