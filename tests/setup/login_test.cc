// TLS, SCRAM, client certificates, .pgpass and service files, on every connection that is opened.
#include <filesystem>
#include <fstream>

#include "absl/strings/substitute.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::login_test {
namespace {

using ::testing::Not;

// Both servers accept only TLS: from postgres with SCRAM, and from robot with a certificate.
class LoginTest : public ReplicationTest {
 protected:
  static void SetUpTestSuite() {
    for (sandbox::Cluster* cluster : {&SourceCluster(), &TargetCluster()}) {
      Database(*cluster).Sql("CREATE ROLE robot LOGIN SUPERUSER");
      Must(cluster->Stop(StopMode::kFast));
      RunBeside(*cluster, R"(
          issue() {
            openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
              -subj "/CN=$2" -keyout "$1.key" -out "$1.crt" 2>/dev/null
          }
          issue data/server 127.0.0.1
          issue robot robot
          printf '%s\n' 'ssl = on' "ssl_ca_file = '../robot.crt'" >>data/postgresql.conf
          printf '%s\n' 'hostssl all robot all cert' 'hostssl all postgres all scram-sha-256' \
            >data/pg_hba.conf)");
      Must(cluster->Start());
    }
  }

  LoginTest() { Both("CREATE TABLE t (id int PRIMARY KEY, pad text)"); }

  // With a line for each server: `format` gets its role, port, database, password and directory.
  std::string WriteFile(const std::string& name, absl::string_view format) {
    std::string path = source.cluster().directory() + "/" + name;
    std::ofstream file(path);
    for (const Database* side : {&source, &target}) {
      file << absl::Substitute(format, side == &source ? "old" : "new", side->cluster().port(),
                               side->name(), side->cluster().password(),
                               side->cluster().directory());
    }
    std::filesystem::permissions(path, std::filesystem::perms(0600));
    return path;
  }

  std::string ServiceFile(absl::string_view more) {
    return "PGSERVICEFILE=" +
           WriteFile("services", absl::StrCat("[$0]\nhost=127.0.0.1\nport=$1\ndbname=$2\n", more));
  }

  static std::string Replicate(const Flags& environment, int exit_code) {
    return Program({"replicate", "--source=service=old", "--target=postgresql://?service=new",
                    kNoCopy, "--endpos=now", "--catch-up-lag=64kB"},
                   environment)
        .Wait(exit_code);
  }

  void ExpectBothReadersWork(const Flags& environment) {
    Replicate(environment, 0);
    source.Sql(
        R"(DO $$ BEGIN FOR i IN 1..30000 LOOP INSERT INTO t VALUES (i); COMMIT; END LOOP; END $$)");
    EXPECT_THAT(Replicate(environment, 0), Names("catching up through SQL decoding"));
    source.Sql("INSERT INTO t SELECT -g, repeat('x', g % 1000) FROM generate_series(1, 20000) g");
    Replicate(environment, 0);
    ExpectEqual();
  }
};

TEST_F(LoginTest, ServiceFileAndPgpassOverVerifiedTlsWithChannelBinding) {
  ExpectBothReadersWork(
      {ServiceFile("user=postgres\nsslmode=verify-full\nsslrootcert=$4/data/server.crt\n"),
       "PGPASSFILE=" + WriteFile("pgpass", "127.0.0.1:$1:$2:postgres:$3\n"),
       "PGCHANNELBINDING=require"});
}

TEST_F(LoginTest, ClientCertificate) {
  // libpq wants a key that the caller owns.
  for (const Database* side : {&source, &target}) {
    const std::string directory = side->cluster().directory();
    std::filesystem::copy_file(directory + "/robot.key", directory + "/own.key");
  }
  ExpectBothReadersWork({ServiceFile("user=robot\nsslcert=$4/robot.crt\nsslkey=$4/own.key\n")});
}

TEST_F(LoginTest, RefusalIsExplainedAtOnceAndShowsNoPassword) {
  EXPECT_THAT(Replicate({ServiceFile("user=postgres\npassword=wrong-$3\n")}, 1),
              ::testing::AllOf(Names("the source", "password authentication failed"),
                               Not(Names(source.cluster().password()))));
  EXPECT_THAT(Replicate({ServiceFile("user=postgres\n")}, 1), Names("no password supplied"));
  EXPECT_THAT(Replicate({ServiceFile("user=postgres\npassword=$3\nsslmode=disable\n")}, 1),
              Names("pg_hba.conf"));
  EXPECT_THAT(Replicate({ServiceFile("sslmode=verify-ca\nsslrootcert=$4/robot.crt\n")}, 1),
              Names("certificate verify failed"));
  EXPECT_THAT(Replicate({"PGSERVICEFILE=" + WriteFile("empty", "")}, 1), Names("service \"old\""));
}

}  // namespace
}  // namespace pgbarge::test::login_test
