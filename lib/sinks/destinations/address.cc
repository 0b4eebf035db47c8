#include "lib/sinks/destinations/address.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "curl/curl.h"
#include "lib/base/status.h"

namespace pgbarge::sinks {
namespace {

std::string PercentDecode(absl::string_view text) {
  if (text.empty()) return "";
  int size = 0;
  const std::unique_ptr<char, decltype(&curl_free)> bytes(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size), &curl_free);
  return {bytes.get(), static_cast<size_t>(size)};
}

bool HasOnly(absl::string_view text, absl::string_view symbols) {
  return absl::c_all_of(
      text, [&](char c) { return absl::ascii_isalnum(c) || absl::StrContains(symbols, c); });
}

}  // namespace

absl::Status Settings::Add(absl::string_view pair) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(pair, absl::MaxSplits('=', 1));
  const absl::string_view name = absl::StripAsciiWhitespace(parts.first);
  if (!absl::StrContains(pair, '=') || name.empty() || !HasOnly(name, "._-")) {
    return absl::InvalidArgumentError("write each of the destination's settings as NAME=VALUE");
  }
  values_[absl::AsciiStrToLower(name)].emplace_back(absl::StripAsciiWhitespace(parts.second));
  return absl::OkStatus();
}

std::vector<std::string> Settings::TakeAll(const std::string& name) {
  auto entry = values_.extract(name);
  return entry ? std::move(entry.mapped()) : std::vector<std::string>();
}

std::string Settings::Take(const std::string& name, const std::string& otherwise) {
  const std::vector<std::string> all = TakeAll(name);
  return all.empty() ? otherwise : all.back();
}

absl::StatusOr<bool> Settings::TakeBool(const std::string& name, bool otherwise) {
  if (bool value = false; absl::SimpleAtob(Take(name, otherwise ? "1" : "0"), &value)) return value;
  return absl::InvalidArgumentError(absl::StrFormat("setting %s takes true or false", name));
}

absl::StatusOr<uint64_t> Settings::TakeCount(const std::string& name, uint64_t otherwise) {
  if (uint64_t value = 0;
      absl::SimpleAtoi(Take(name, absl::StrCat(otherwise)), &value) && value > 0)
    return value;
  return absl::InvalidArgumentError(
      absl::StrFormat("setting %s takes a whole number above zero", name));
}

std::map<std::string, std::string> Settings::TakeRest() {
  std::map<std::string, std::string> rest;
  for (const auto& [name, all] : std::exchange(values_, {})) rest[name] = all.back();
  return rest;
}

absl::Status Settings::CheckAllTaken(absl::string_view known) const {
  if (values_.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "this destination has no setting %s; it takes %s", values_.begin()->first, known));
}

absl::StatusOr<BrokerAddress> BrokerAddress::Parse(absl::string_view url,
                                                   const std::string& default_topic,
                                                   Settings& settings) {
  url.remove_prefix(url.find("://") + 3);
  const std::pair<absl::string_view, absl::string_view> query =
      absl::StrSplit(url, absl::MaxSplits('?', 1));
  const std::pair<absl::string_view, absl::string_view> path =
      absl::StrSplit(query.first, absl::MaxSplits('/', 1));
  BrokerAddress address;
  absl::string_view hosts = path.first;
  if (const size_t at = hosts.rfind('@'); at != absl::string_view::npos) {
    const std::pair<absl::string_view, absl::string_view> login =
        absl::StrSplit(hosts.substr(0, at), absl::MaxSplits(':', 1));
    address.user = PercentDecode(login.first);
    address.password = PercentDecode(login.second);
    hosts.remove_prefix(at + 1);
  }
  address.hosts = absl::StrReplaceAll(hosts, {{" ", ""}});
  // Where a password has "/" or "?" in it, its start would be taken for the host, and be shown.
  const bool may_be_password =
      !absl::StrContains(path.first, '@') && absl::StrContains(url.substr(0, url.find('=')), '@');
  if (address.hosts.empty() || !HasOnly(address.hosts, ".-_:,[]") || may_be_password) {
    return absl::InvalidArgumentError(
        "the URL needs HOST:PORT, or several with commas between them; in a password, write \"/\" "
        "as %2F and \"?\" as %3F");
  }
  for (const absl::string_view pair : absl::StrSplit(query.second, '&', absl::SkipEmpty())) {
    RETURN_IF_ERROR(settings.Add(PercentDecode(pair)));
  }
  address.topic =
      settings.Take("topic", path.second.empty() ? default_topic : PercentDecode(path.second));
  return address;
}

std::string EscapeTopicPart(absl::string_view name, absl::string_view kept) {
  std::string escaped;
  for (const char c : name) {
    if (absl::ascii_isalnum(c) || c == '_' || absl::StrContains(kept, c)) {
      escaped += c;
    } else {
      absl::StrAppendFormat(&escaped, "-%02X", static_cast<uint8_t>(c));
    }
  }
  return escaped;
}

absl::Status CheckTopicTemplate(const std::string& text,
                                const std::vector<std::string>& placeholders) {
  std::string filled = text;
  for (const std::string& placeholder : placeholders)
    filled = absl::StrReplaceAll(filled, {{placeholder, "x"}});
  if (HasOnly(filled, "._-") && !absl::StrContains("." + filled + ".", ".."))
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the topic in the URL may have letters, digits, \"_\" and \"-\" between single dots, and %s",
      absl::StrJoin(placeholders, ", ")));
}

absl::Status Refused(absl::string_view label, absl::string_view key, absl::string_view cause,
                     absl::string_view hint) {
  constexpr size_t kMaxKey = 200;
  return WithHint(absl::InvalidArgumentError(absl::StrCat(
                      "the destination refuses the message for ", label,
                      key.empty() ? "" : ", with key ", key.substr(0, kMaxKey), ": ", cause)),
                  hint);
}

}  // namespace pgbarge::sinks
