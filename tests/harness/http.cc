#include "tests/harness/http.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/base/testing.h"
#include "lib/base/wait.h"
#include "lib/sandbox/cluster.h"

namespace pgbarge::test {
namespace {

// Appends what comes next. False at the end.
bool ReceiveMore(const FileDescriptor& socket, std::string& text, const std::stop_token& stop) {
  std::array<char, 65536> buffer;
  if (!WaitForEvents(socket.get(), POLLIN, absl::Minutes(1), stop).value_or(false)) return false;
  const ssize_t size = recv(socket.get(), buffer.data(), buffer.size(), 0);
  text.append(buffer.data(), std::max<ssize_t>(size, 0));
  return size > 0;
}

std::optional<Webhook::Request> ReadRequest(const FileDescriptor& client,
                                            const std::stop_token& stop) {
  std::string text;
  size_t end = 0;
  while ((end = text.find("\r\n\r\n")) == std::string::npos) {
    if (!ReceiveMore(client, text, stop)) return std::nullopt;
  }
  Webhook::Request request = {.body = text.substr(end + 4), .time = MonotonicNow()};
  text.resize(end);
  for (const absl::string_view line : absl::StrSplit(text, "\r\n")) {
    const std::pair<std::string, std::string> header =
        absl::StrSplit(line, absl::MaxSplits(": ", 1));
    request.headers[absl::AsciiStrToLower(header.first)] = header.second;
  }
  while (request.body.size() < std::stoull("0" + request.headers["content-length"])) {
    if (!ReceiveMore(client, request.body, stop)) return std::nullopt;
  }
  return request;
}

}  // namespace

std::string Scrape(int port) {
  const FileDescriptor client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address = Loopback(port);
  if (connect(client.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
    return "";
  constexpr absl::string_view kRequest = "GET /metrics HTTP/1.0\r\n\r\n";
  send(client.get(), kRequest.data(), kRequest.size(), MSG_NOSIGNAL);
  std::string page;
  while (ReceiveMore(client, page, {})) {
  }
  return page;
}

double ScrapeValue(int port, const std::string& series) {
  const std::string page = Scrape(port);
  const size_t start = page.find("\n" + series);
  return start == std::string::npos ? -1 : std::stod(page.substr(page.find("} ", start) + 2));
}

Webhook::Webhook()
    : port_(Must(sandbox::FreePort())), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const sockaddr_in address = Loopback(port_);
  EXPECT_EQ(bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  EXPECT_EQ(listen(listener_.get(), 16), 0);
  thread_ = std::jthread(std::bind_front(&Webhook::Serve, this));
}

std::string Webhook::Url() const { return absl::StrCat("http://127.0.0.1:", port_, "/hook"); }

void Webhook::SetAnswer(Answer answer) {
  const MutexLock lock(mutex_);
  answer_ = std::move(answer);
}

std::vector<Webhook::Request> Webhook::Requests() const {
  const MutexLock lock(mutex_);
  return requests_;
}

void Webhook::Serve(const std::stop_token& stop) {
  while (WaitForEvents(listener_.get(), POLLIN, absl::Hours(1), stop).ok()) {
    const FileDescriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    std::optional<Request> request = ReadRequest(client, stop);
    if (!request) continue;
    const MutexLock lock(mutex_);
    const std::string status = answer_(*request);
    request->is_accepted = status.starts_with('2');
    requests_.push_back(*std::move(request));
    const std::string reply =
        "HTTP/1.1 " + status + "\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
    if (!status.empty()) send(client.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
  }
}

}  // namespace pgbarge::test
