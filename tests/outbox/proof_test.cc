// The outbox's promises under all faults at once. The seed fixes the choices, not the timing.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <future>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "tests/outbox/fixture.h"

namespace pgbarge::test::proof_test {
namespace {

// `truth` is written last in each publishing transaction, so its order is that of the commits.
constexpr const char* kTables = R"(
    CREATE TABLE truth (id int8 PRIMARY KEY, key text, place serial);
    CREATE TABLE effect (id int8, place serial);
    CREATE TABLE journal (id int8, place serial))";

void PublishOnce(outbox::Publisher& publisher, const Client& client, std::mt19937_64& random) {
  client.Sql("BEGIN");
  std::string rows;
  const bool has_savepoint = random() % 10 == 0;
  if (has_savepoint) {
    client.Sql("SAVEPOINT s; SELECT pgbarge_outbox.publish('orders', 'undone'); ROLLBACK TO s");
  }
  std::vector<outbox::Message> messages(1 + random() % 4);
  for (outbox::Message& message : messages) {
    message = {random() % 5 == 0 ? "other" : "orders", "x",
               random() % 5 == 0 ? "" : absl::StrCat(random() % 40)};
  }
  const std::vector<int64_t> ids = Must(publisher.PublishBatch(client.get(), messages));
  const uint64_t roll = random() % 400;
  Must(Sleep(absl::Milliseconds(roll == 0 ? 2500 : random() % (roll < 20 ? 200 : 10)), {}));
  for (size_t i = 0; i < ids.size(); ++i) {
    if (messages[i].topic != "orders") continue;
    client.Sql(absl::StrCat("INSERT INTO truth VALUES (", ids[i], ", '", messages[i].key, "')"));
  }
  client.Sql(random() % 8 == 0 ? "ROLLBACK" : "COMMIT");
  publisher.Committed();
}

class Victim {
 public:
  Victim(const Database& database, const std::string& journal, uint64_t seed)
      : name_(absl::StrCat("victim", seed)) {
    std::array<int, 2> ends = {};
    EXPECT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
    const FileDescriptor its_end(ends[0]);
    input_ = FileDescriptor(ends[1]);
    program_.emplace(
        "tests/outbox/victim",
        Strings{database.Uri() + "?application_name=" + name_, journal, absl::StrCat(seed)},
        Strings{}, its_end.get());
  }

  const std::string& name() const { return name_; }
  Program& program() { return *program_; }
  void Stop() {
    input_ = FileDescriptor();
    program_->Wait(0);
  }

 private:
  std::string name_;
  FileDescriptor input_;
  std::optional<Program> program_;
};

class ProofTest : public OutboxTest {
 protected:
  enum class Fault { kKill, kKillAll, kFreeze, kStop, kDisconnect };

  ProofTest() {
    database.Sql(kTables);
    std::ofstream(journal_).flush();
    for (std::optional<Victim>& victim : victims_) Replace(victim);
    WaitForWorkers(6);
    Must(outbox::Install({.database = database.Uri(), .retention = absl::Milliseconds(500)}));
  }

  void Replace(std::optional<Victim>& victim) { victim.emplace(database, journal_, random_()); }

  void WaitForWorkers(int count) {
    database.WaitForRow(
        absl::StrCat("SELECT FROM pgbarge_outbox.worker HAVING count(*) = ", count));
  }

  void WaitWhileRedriving(const std::string& what, const std::function<bool()>& condition) {
    WaitUntil(what, [&] {
      for (std::optional<Victim>& victim : victims_) victim->program().ExpectRunning();
      redriven_ += std::stoi(database.Sql(R"(
          SELECT sum(pgbarge_outbox.release_dead(name, NULL, true))
          FROM pgbarge_outbox.subscription)"));
      return condition();
    });
  }

  void WaitForProgress() {
    const auto count = [this] { return std::stoi(database.Sql("SELECT count(*) FROM effect")); };
    const int goal = count() + 50 + static_cast<int>(random_() % 200);
    WaitWhileRedriving("progress", [&] { return count() >= goal; });
  }

  void Inject(Fault fault) {
    std::optional<Victim>& victim = victims_[random_() % victims_.size()];
    switch (fault) {
      case Fault::kKill:
        return Replace(victim);
      case Fault::kKillAll:
        for (std::optional<Victim>& one : victims_) Replace(one);
        return;
      case Fault::kFreeze:
        victim->program().Send(SIGSTOP);
        WaitForWorkers(4);
        WaitForProgress();
        return victim->program().Send(SIGCONT);
      case Fault::kStop:
        victim->Stop();
        return Replace(victim);
      case Fault::kDisconnect:
        database.Sql(absl::StrCat("SELECT pg_terminate_backend(pid) FROM pg_stat_activity ",
                                  "WHERE application_name = '", victim->name(), "'"));
    }
  }

  // What is missing from `table` or should not be in it, and what first came out of order.
  std::string Violations(const std::string& table) {
    return database.Sql(absl::StrCat(R"(
        SELECT id, key, truth.place, first FROM truth
        FULL JOIN (SELECT id, min(place) AS first FROM )",
                                     table, R"( GROUP BY id) got USING (id)
        WHERE first IS NULL OR truth.place IS NULL
        UNION ALL
        SELECT id, key, place, first
        FROM (SELECT *, lag(first) OVER (PARTITION BY key ORDER BY place) AS previous
              FROM truth JOIN (SELECT id, min(place) AS first FROM )",
                                     table, R"( GROUP BY id) got USING (id)) ordered
        WHERE key <> '' AND first < previous LIMIT 10)"));
  }

  void LoadJournal() {
    std::ifstream file(journal_);
    const Strings ids(std::istream_iterator<std::string>(file), {});
    database.Sql("INSERT INTO journal VALUES (" + absl::StrJoin(ids, "), (") + ")");
  }

  std::mt19937_64 random_ = SeededRandom();
  const std::string journal_ = database.cluster().directory() + "/journal";
  std::array<std::optional<Victim>, 3> victims_;
  int redriven_ = 0;
};

TEST_F(ProofTest, NothingIsLostReorderedOrDoubled) {
  std::vector<Fault> faults;
  const char* rounds = std::getenv("PGBARGE_PROOF_ROUNDS");
  for (int round = rounds != nullptr ? std::stoi(rounds) : 2; round > 0; --round) {
    faults.insert(faults.end(), {Fault::kKill, Fault::kKillAll, Fault::kFreeze, Fault::kFreeze,
                                 Fault::kStop, Fault::kDisconnect});
  }
  std::shuffle(faults.begin(), faults.end(), random_);
  {
    outbox::Publisher publisher({.database = database.Uri()});
    std::array<std::jthread, 6> writers;
    for (std::jthread& writer : writers) {
      writer = std::jthread([&, seed = random_()](const std::stop_token& stop) {
        std::mt19937_64 random(seed);
        const Client client(database.Uri());
        while (!stop.stop_requested()) PublishOnce(publisher, client, random);
      });
    }
    for (const Fault fault : faults) {
      WaitForProgress();
      Inject(fault);
      WaitForProgress();
      WaitForWorkers(6);
    }
  }
  WaitWhileRedriving("all to be finished", [this] {
    return database.Sql(R"(SELECT EXISTS (TABLE pgbarge_outbox.pending)
                               OR EXISTS (TABLE pgbarge_outbox.parked))") == "f";
  });
  LoadJournal();
  EXPECT_EQ(Violations("effect"), "");
  EXPECT_EQ(Violations("journal"), "");
  EXPECT_EQ(database.Sql("SELECT id FROM effect GROUP BY id HAVING count(*) > 1"), "");
  std::cout << database.Sql("SELECT count(*) FROM truth") << " events, " << redriven_
            << " redriven\n";
  // It all ends tidy.
  database.WaitForRow(R"(SELECT WHERE NOT EXISTS (TABLE pgbarge_outbox.event)
                                  AND NOT EXISTS (TABLE pgbarge_outbox.receipt))");
}

}  // namespace
}  // namespace pgbarge::test::proof_test
