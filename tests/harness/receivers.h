// Each kind of destination, as something that a test can take down and read back.
#ifndef PGBARGE_TESTS_HARNESS_RECEIVERS_H_
#define PGBARGE_TESTS_HARNESS_RECEIVERS_H_

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/config.h"
#include "tests/support/brokers.h"

namespace pgbarge::test {

// librdkafka starts its threads with C11's thrd_create(), which crashes ThreadSanitizer.
#ifdef ABSL_HAVE_THREAD_SANITIZER
inline constexpr bool kCanRunKafka = false;
inline constexpr std::array kReceiverKinds = {"nats", "webhook", "command", "file"};
#else
inline constexpr bool kCanRunKafka = true;
inline constexpr std::array kReceiverKinds = {"kafka", "nats", "webhook", "command", "file"};
#endif

class Receiver {
 public:
  // A broker is read at `topic`, whose first word names the NATS stream.
  static std::unique_ptr<Receiver> Make(const std::string& kind, const std::string& topic);
  virtual ~Receiver() = default;

  virtual std::string Url() const = 0;
  // A file cannot be down, and is moved away as by logrotate.
  virtual void SetUp(bool is_up) = 0;
  // Returns what it has accepted, in order for each key. A line that is not whole JSON is left out.
  virtual std::vector<support::Received> Read() = 0;
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_RECEIVERS_H_
