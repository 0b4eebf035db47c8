// The outbox behind a proxy that sends TLS records of 16 kB, twice the size of PostgreSQL's own.
#include <netinet/in.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "tests/outbox/fixture.h"

namespace pgbarge::test::tls_test {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

sockaddr* Generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

sockaddr_in Loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

Owned<SSL_CTX> SelfSignedContext() {
  const Owned<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), &EVP_PKEY_free);
  const Owned<X509> certificate(X509_new(), &X509_free);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_set_pubkey(certificate.get(), key.get());
  X509_sign(certificate.get(), key.get(), EVP_sha256());
  Owned<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), &SSL_CTX_free);
  SSL_CTX_use_certificate(context.get(), certificate.get());
  SSL_CTX_use_PrivateKey(context.get(), key.get());
  return context;
}

// Serves one connection. An answer is collected until the server pauses, and sent in full records.
void EndTls(int door, int server_port) {
  const FileDescriptor client(accept(door, nullptr, nullptr));
  const FileDescriptor server(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = Loopback(server_port);
  ASSERT_EQ(connect(server.get(), Generic(address), sizeof address), 0);
  std::vector<char> buffer(1 << 20);
  ASSERT_EQ(recv(client.get(), buffer.data(), 8, MSG_WAITALL), 8);
  send(client.get(), "S", 1, 0);
  const Owned<SSL> tls(SSL_new(SelfSignedContext().get()), &SSL_free);
  SSL_set_fd(tls.get(), client.get());
  ASSERT_EQ(SSL_accept(tls.get()), 1);
  std::array<pollfd, 2> ends = {{{client.get(), POLLIN}, {server.get(), POLLIN}}};
  for (std::string answer;;) {
    if (poll(ends.data(), 2, answer.empty() ? -1 : 5) == 0) {
      SSL_write(tls.get(), answer.data(), static_cast<int>(answer.size()));
      answer.clear();
      continue;
    }
    const bool is_request = ends[0].revents != 0;
    const ssize_t size = is_request ? SSL_read(tls.get(), buffer.data(), 1 << 20)
                                    : recv(server.get(), buffer.data(), buffer.size(), 0);
    if (size <= 0) return;
    if (is_request) {
      send(server.get(), buffer.data(), size, 0);
    } else {
      answer.append(buffer.data(), size);
    }
  }
}

using TlsTest = OutboxTest;

// A dispatcher that hangs gives its connection up, and finds no second one.
TEST_F(TlsTest, WhatTlsHasDecryptedIsRead) {
  std::signal(SIGPIPE, SIG_IGN);
  for (int size = 7450; size < 8200; size += 75) {
    const FileDescriptor door(socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in address = Loopback(0);
    socklen_t length = sizeof address;
    ASSERT_EQ(bind(door.get(), Generic(address), length) | listen(door.get(), 1) |
                  getsockname(door.get(), Generic(address), &length),
              0);
    const std::jthread proxy(&EndTls, door.get(), database.cluster().port());
    for (int i = 0; i < 4; ++i) Publish(std::string(size, 'x'));
    Journal journal;
    Must(Dispatcher({.database = absl::StrCat(
                         database.Uri(),
                         "?sslmode=require&gssencmode=disable&port=", ntohs(address.sin_port)),
                     .listen = false,
                     .drain = true},
                    {Billing(journal.Handler())})
             .Wait());
    EXPECT_EQ(journal.size(), 4);
  }
}

}  // namespace
}  // namespace pgbarge::test::tls_test
