#include "lib/sinks/destinations/address.h"

#include "lib/base/testing.h"
#include "lib/sinks/destinations/destination.h"

namespace pgbarge::sinks {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(BrokerAddressTest, HasLoginHostsTopicAndSettings) {
  Settings settings;
  const BrokerAddress address = Must(
      BrokerAddress::Parse("kafka://me:p%2F@ss@a:1, [::1]:2/cdc.%7Btable%7D?Linger.ms=5&x=a%26b=c",
                           "default", settings));
  EXPECT_EQ(address.user, "me");
  EXPECT_EQ(address.password, "p/@ss");
  EXPECT_EQ(address.hosts, "a:1,[::1]:2");
  EXPECT_EQ(address.topic, "cdc.{table}");
  EXPECT_EQ(settings.TakeRest(),
            (std::map<std::string, std::string>{{"linger.ms", "5"}, {"x", "a&b=c"}}));
  EXPECT_EQ(Must(BrokerAddress::Parse("nats://a/", "default", settings)).topic, "default");
}

TEST(BrokerAddressTest, TopicsOfDifferentTablesDiffer) {
  EXPECT_EQ(EscapeTopicPart("Order_1"), "Order_1");
  EXPECT_EQ(EscapeTopicPart("a.b *\xc3\xa9"), "a-2Eb-20-2A-C3-A9");
  EXPECT_NE(EscapeTopicPart("a-2Eb"), EscapeTopicPart("a.b"));
  EXPECT_OK(CheckTopicTemplate("cdc-1.{table}", {"{table}"}));
  for (const char* wrong : {"", "a..b", "a.", "a b", "{tabel}", "a.>"})
    EXPECT_FALSE(CheckTopicTemplate(wrong, {"{table}"}).ok()) << wrong;
}

TEST(OpenDestinationTest, AMistakeIsRefusedAndShowsNoSecret) {
  for (const DestinationOptions& options : std::vector<DestinationOptions>{
           {.url = "kafak://me:hunter2@127.0.0.1:1"},
           {.url = "kafka:/me:hunter2@127.0.0.1:1"},
           {.url = "kafka://"},
           {.url = "kafka://me:hunter2/x@127.0.0.1:1"},
           {.url = "kafka://127.0.0.1:1?linger.ms=hunter2"},
           {.url = "kafka://127.0.0.1:1?sasl.pasword=hunter2"},
           {.url = "kafka://127.0.0.1:1?acks=0"},
           {.url = "nats://127.0.0.1:1?tokn=hunter2"},
           {.url = "nats://127.0.0.1:1", .settings = {"hunter2"}},
           {.url = "http://me:hunter2@"},
           {.url = "http://127.0.0.1:1", .settings = {"header=hunter2"}},
           {.url = "http://127.0.0.1:1", .settings = {"secret=whsec_hunter2!"}},
           {.url = "http://127.0.0.1:1", .settings = {"secret="}},
           {.url = "exec: "},
           {.url = "exec:cat", .rotate_size = 1},
           {.rotate_size = 1}}) {
    const absl::Status status = OpenDestination(options, {}).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << options.url;
    EXPECT_THAT(status.message(), Not(HasSubstr("hunter2")));
  }
}

}  // namespace
}  // namespace pgbarge::sinks
