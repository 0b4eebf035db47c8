// The destination that POSTs each batch as a JSON array. It signs as the Standard Webhooks
// specification says, so that the libraries for that can check it.
#include <cstdlib>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "curl/curl.h"
#include "lib/base/status.h"
#include "lib/sinks/destinations/batches.h"
#include "lib/sinks/destinations/kinds.h"
#include "openssl/hmac.h"
#include "openssl/sha.h"

namespace pgbarge::sinks {
namespace {

struct WebhookOptions {
  std::string url;
  std::string secret;  // Empty for no signature.
  std::vector<std::string> headers;
  std::string ca_file;
  uint64_t timeout_seconds = 0;
};

absl::string_view AsText(const unsigned char* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}
const unsigned char* AsBytes(absl::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::vector<std::string> SignatureHeaders(const std::string& secret, const std::string& identity,
                                          const std::string& body) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest = {};
  SHA256(AsBytes(identity), identity.size(), digest.data());
  const std::string id = absl::BytesToHexString(AsText(digest.data(), digest.size() / 2));
  const int64_t time = absl::ToUnixSeconds(absl::Now());
  std::vector<std::string> headers = {"webhook-id: " + id,
                                      absl::StrCat("webhook-timestamp: ", time)};
  if (secret.empty()) return headers;
  const std::string content = absl::StrCat(id, ".", time, ".", body);
  HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()), AsBytes(content),
       content.size(), digest.data(), nullptr);
  headers.push_back("webhook-signature: v1," +
                    absl::Base64Escape(AsText(digest.data(), digest.size())));
  return headers;
}

// The error has neither the URL nor the reply's body, as either may hold a secret.
absl::Status StatusOfReply(int64_t code) {
  const std::string text = absl::StrCat("the webhook answers with HTTP status ", code);
  if (code / 100 == 2) return absl::OkStatus();
  if (code / 100 == 5 || code == 408 || code == 425 || code == 429)
    return absl::UnavailableError(text);
  if (code / 100 == 3) return Refusal(text, "Redirects are not followed; give the final URL.");
  if (code == 400 || code == 413 || code == 422) return absl::InvalidArgumentError(text);
  return Refusal(text, "Check the URL, and the secret or the header that it expects.");
}

absl::Status StatusOfTransfer(CURLcode code) {
  if (code == CURLE_OK) return absl::OkStatus();
  const std::string text = absl::StrCat("could not reach the webhook: ", curl_easy_strerror(code));
  if (code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE)
    return absl::UnavailableError(text);
  return Refusal(text, "Give the file of its certificate authority as the setting ca-file.");
}

class WebhookTransport : public Transport {
 public:
  explicit WebhookTransport(WebhookOptions options)
      : options_(std::move(options)), curl_(NewHandle()) {}

  absl::Status Probe() override {
    const Handle probe = NewHandle();
    curl_easy_setopt(probe.get(), CURLOPT_CONNECT_ONLY, 1L);
    return StatusOfTransfer(curl_easy_perform(probe.get()));
  }

  Outcome Deliver(absl::Span<const StoredMessage> batch, const std::stop_token& stop) override {
    std::string body = "[";
    // Two batches can have the same body, and a receiver drops one whose ID it has seen.
    std::string identity;
    for (const StoredMessage& message : batch) {
      absl::StrAppend(&body, message.value(), ",");
      absl::StrAppend(&identity, message.id(), message.label(),
                      message.id().empty() ? message.value() : "", "\n");
    }
    body.back() = ']';
    curl_slist* list = nullptr;
    for (const auto& lines :
         {std::vector<std::string>{"Content-Type: application/json", "Expect:"}, options_.headers,
          SignatureHeaders(options_.secret, identity, body)}) {
      for (const std::string& line : lines) list = curl_slist_append(list, line.c_str());
    }
    const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(list,
                                                                              &curl_slist_free_all);
    CURL* const curl = curl_.get();
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, list);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &stop);
    const absl::Status transfer = StatusOfTransfer(curl_easy_perform(curl));
    int64_t code = 0;
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
    // A server may refuse a body, and hang up before it has read all of it.
    const bool has_refused = code >= 300;
    return {.status = transfer.ok() || has_refused ? StatusOfReply(code) : transfer,
            .retry_after = std::min(absl::Seconds(seconds), absl::Hours(1))};
  }

 private:
  using Handle = std::unique_ptr<CURL, decltype(&curl_easy_cleanup)>;

  Handle NewHandle() const {
    Handle handle(curl_easy_init(), &curl_easy_cleanup);
    CURL* const curl = handle.get();
    curl_easy_setopt(curl, CURLOPT_URL, options_.url.c_str());
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "pgbarge");
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, static_cast<int64_t>(options_.timeout_seconds));
    if (!options_.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, options_.ca_file.c_str());
    curl_easy_setopt(
        curl, CURLOPT_WRITEFUNCTION,
        +[](char* /*bytes*/, size_t size, size_t count, void* /*unused*/) { return size * count; });
    curl_easy_setopt(
        curl, CURLOPT_XFERINFOFUNCTION,
        +[](void* stop, curl_off_t /*a*/, curl_off_t /*b*/, curl_off_t /*c*/, curl_off_t /*d*/) {
          return static_cast<const std::stop_token*>(stop)->stop_requested() ? 1 : 0;
        });
    return handle;
  }

  const WebhookOptions options_;
  Handle curl_;
};

}  // namespace

Opened OpenWebhook(const DestinationOptions& options, Settings& settings,
                   const std::stop_token& stop) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), &curl_url_cleanup);
  if (const CURLUcode code = curl_url_set(url.get(), CURLUPART_URL, options.url.c_str(), 0);
      code != CURLUE_OK) {
    return absl::InvalidArgumentError(
        absl::StrCat("the URL is malformed: ", curl_url_strerror(code)));
  }
  const std::vector<std::string> secrets = settings.TakeAll("secret");
  if (!secrets.empty() && secrets.back().empty())
    return absl::InvalidArgumentError("setting secret is empty; to sign nothing, leave it out");
  WebhookOptions webhook = {
      .url = options.url,
      .secret = secrets.empty()
                    ? std::string(absl::NullSafeStringView(std::getenv("PGBARGE_WEBHOOK_SECRET")))
                    : secrets.back(),
      .headers = settings.TakeAll("header"),
      .ca_file = settings.Take("ca-file")};
  const std::string given = webhook.secret;
  if (absl::string_view encoded = given;
      absl::ConsumePrefix(&encoded, "whsec_") && !absl::Base64Unescape(encoded, &webhook.secret)) {
    return absl::InvalidArgumentError("a secret that starts with whsec_ must go on in Base64");
  }
  for (const std::string& header : webhook.headers) {
    if (!absl::StrContains(header, ':') || header.find_first_of("\r\n") != std::string::npos) {
      return absl::InvalidArgumentError("write setting header as header=NAME: VALUE, on one line");
    }
  }
  BatchOptions batches;
  ASSIGN_OR_RETURN(batches.max_messages, settings.TakeCount("batch-size", batches.max_messages));
  ASSIGN_OR_RETURN(webhook.timeout_seconds, settings.TakeCount("timeout-seconds", 60));
  RETURN_IF_ERROR(
      settings.CheckAllTaken("batch-size, ca-file, header, secret and timeout-seconds"));
  return SendInBatches(std::make_unique<WebhookTransport>(std::move(webhook)), batches, options,
                       stop);
}

}  // namespace pgbarge::sinks
