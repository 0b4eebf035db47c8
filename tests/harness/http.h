// Both ends of HTTP on loopback, as far as tests need them.
#ifndef PGBARGE_TESTS_HARNESS_HTTP_H_
#define PGBARGE_TESTS_HARNESS_HTTP_H_

#include <netinet/in.h>

#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/mutex.h"

namespace pgbarge::test {

inline sockaddr_in Loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// Returns the reply to a GET of /metrics, or "" if nothing listens.
std::string Scrape(int port);
// Returns the value of the series that starts with `series`, or -1 if there is none.
double ScrapeValue(int port, const std::string& series);

// Takes one request at a time.
class Webhook {
 public:
  struct Request {
    std::map<std::string, std::string> headers;  // By their names in lower case.
    std::string body;
    absl::Time time;
    bool is_accepted = false;
  };
  // Returns the reply's status and any headers, as in "429 Slow down\r\nRetry-After: 1"; or "" to
  // hang up.
  using Answer = std::function<std::string(const Request&)>;

  Webhook();

  std::string Url() const;
  void SetAnswer(Answer answer);
  std::vector<Request> Requests() const;

 private:
  void Serve(const std::stop_token& stop);

  const int port_;
  FileDescriptor listener_;
  mutable Mutex mutex_;
  Answer answer_ ABSL_GUARDED_BY(mutex_) = [](const Request& /*request*/) { return "200 OK"; };
  std::vector<Request> requests_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_HTTP_H_
