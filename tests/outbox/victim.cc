// The dispatcher that the proof kills and freezes: victim DATABASE JOURNAL SEED
//
// Subscription "ledger" writes each event's id to table effect, and "journal" appends it to a file.
// Both fail, throw and dawdle at random. It stops when its standard input ends.
#include <fcntl.h>
#include <unistd.h>

#include <iostream>
#include <random>
#include <stdexcept>
#include <thread>

#include "absl/strings/str_cat.h"
#include "glog/logging.h"
#include "lib/base/mutex.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/outbox/dispatcher.h"
#include "lib/pg/result.h"

namespace pgbarge::test {
namespace {

using outbox::Event;

class Mischief {
 public:
  explicit Mischief(uint64_t seed) : random_(seed) {}

  absl::Status operator()(const std::stop_token& stop) {
    MutexLock lock(mutex_);
    const uint64_t roll = random_() % 1000;
    lock.unlock();
    if (roll < 10) throw std::runtime_error("on purpose");
    if (roll < 40) return absl::InternalError("on purpose");
    if (roll == 40) return Sleep(absl::InfiniteDuration(), stop);
    return Sleep(absl::Milliseconds(roll < 80 ? 20 : 0), stop);
  }

 private:
  Mutex mutex_;
  std::mt19937_64 random_ ABSL_GUARDED_BY(mutex_);
};

absl::Status Serve(const std::string& database, int journal, uint64_t seed,
                   const std::stop_token& stop) {
  Mischief mischief(seed);
  outbox::Subscription ledger = {.name = "ledger",
                                 .topic = "orders",
                                 .concurrency = 4,
                                 .batch_size = 5,
                                 .handler_timeout = absl::Milliseconds(1500),
                                 .first_retry_delay = absl::Milliseconds(5),
                                 .max_attempts = 2,
                                 .block_key_when_dead = true};
  ledger.handler = [&](const Event& event, PGconn* connection, const std::stop_token& give_up) {
    PQclear(PQexec(connection, absl::StrCat("INSERT INTO effect VALUES (", event.id, ")").c_str()));
    return mischief(give_up);
  };
  const auto append = [&](absl::Span<const Event> events, const std::stop_token& give_up) {
    RETURN_IF_ERROR(mischief(give_up));
    std::string lines;
    for (const Event& event : events) absl::StrAppend(&lines, event.id, "\n");
    CHECK_EQ(write(journal, lines.data(), lines.size()), std::ssize(lines));
    return absl::OkStatus();
  };
  outbox::Subscription plain = ledger;
  plain.name = "journal";
  plain.handler = append;
  if (seed % 2 == 0) {
    plain.handler = [&](const Event& event, const std::stop_token& give_up) {
      return append({&event, 1}, give_up);
    };
  }
  return outbox::Dispatch({.database = database,
                           .poll_interval = absl::Milliseconds(20),
                           .lease = absl::Seconds(1),
                           .shutdown_timeout = absl::Milliseconds(100)},
                          {ledger, plain}, stop);
}

}  // namespace
}  // namespace pgbarge::test

// NOLINTNEXTLINE(bugprone-exception-escape): the dispatcher catches what handlers throw.
int main(int argc, char** argv) {
  CHECK_EQ(argc, 4);
  const std::stop_source stop;
  std::thread([stop] {
    std::cin.get();
    stop.request_stop();
  }).detach();
  const absl::Status status =
      pgbarge::test::Serve(argv[1], open(argv[2], O_WRONLY | O_APPEND),
                           std::strtoull(argv[3], nullptr, 10), stop.get_token());
  std::cerr << status << "\n";
  _exit(status.ok() ? 0 : 1);
}
