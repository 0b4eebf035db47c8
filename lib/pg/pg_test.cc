#include <vector>

#include "lib/base/testing.h"
#include "lib/pg/connection_string.h"
#include "lib/pg/quote.h"
#include "lib/pg/tokens.h"

namespace pgbarge::pg {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(QuoteTest, DoublesOrEscapesWhatWouldEndTheQuotation) {
  EXPECT_EQ(QuoteIdentifier(R"(12" Vinyl)"), R"("12"" Vinyl")");
  EXPECT_EQ(QuoteLiteral(R"(it's \)"), R"('it''s \')");
  EXPECT_EQ(ArrayLiteral(std::vector<std::string>{"a,b", R"("\)", "NULL", ""}),
            R"({"a,b","\"\\","NULL",""})");
  EXPECT_EQ(ArrayLiteral(std::vector<int>{}), "{}");
}

TEST(ConnectionStringTest, TakesWhatPsqlTakes) {
  for (const char* text :
       {"shop", "host=db port=5432 password='a b@c/d'", "postgres://db/shop", "service=shop",
        "postgresql://me:p%40ss@db:5432,db2:5433/shop?application_name=a@b", "postgresql:///a@b",
        "postgresql://[::1]:5432/shop"}) {
    EXPECT_OK(CheckConnectionString(text)) << text;
  }
}

TEST(ConnectionStringTest, RefusesMalformedStringsWithoutRepeatingThePassword) {
  for (const char* text :
       {"postgresql://me:hunter2@[::1/shop", "postgress://me:hunter2@db/shop",
        "postgresql://me:x@hunter2@db/shop", "postgresql://me:hunter2/x@db/shop",
        "postgresql://me:12/hunter2@db/shop", "postgresql://me:hunter2%zz@db/shop",
        "postgresql://me:hunter2", "password=my hunter2", "password='hunter2", "me:hunter2@db",
        "user= password=hunter2", "host=db;Password=hunter2",
        "postgresql://db/shop&password=hunter2", "mysql://me:hunter2@db/shop?ssl=1",
        "postgresql://db/shop?password=a&hunter2"}) {
    const absl::Status status = CheckConnectionString(text);
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << text;
    EXPECT_THAT(status.ToString(), Not(HasSubstr("hunter2")));
  }
}

TEST(ConnectionStringTest, WithoutSecretsKeepsAllElse) {
  EXPECT_EQ(
      WithoutSecrets("postgresql://me:hunter2@db:5/it's%20mine?sslpassword=x&sslmode=require"),
      R"(user=me dbname='it\'s mine' host=db port=5 sslmode=require)");
  EXPECT_EQ(WithoutSecrets("shop"), "shop");
}

TEST(TokensTest, LiteralsNamesAndCommentsHideTheirWords) {
  std::vector<std::string> texts;
  for (const Token& token :
       Tokenize(R"(a$1('it''s; ',E'\'') /* x /* y */ ; */ "b"";" $1 $f$ $$; $f$ -- z)")) {
    texts.emplace_back(token.text);
  }
  EXPECT_THAT(texts, ::testing::ElementsAre("a$1", "(", "'it''s; '", ",", R"(E'\'')", ")",
                                            R"("b"";")", "$", "1", "$f$ $$; $f$"));
}

TEST(TokensTest, HideSecretsKeepsAllElse) {
  EXPECT_EQ(HideSecrets("CREATE SERVER s TYPE 'a' OPTIONS (key 'it''s') VERSION 'b'"),
            "CREATE SERVER s TYPE 'a' OPTIONS (key '[hidden]') VERSION 'b'");
  EXPECT_EQ(HideSecrets("SELECT dblink('password=x', 'y')"), "SELECT dblink('[hidden]', 'y')");
}

}  // namespace
}  // namespace pgbarge::pg
