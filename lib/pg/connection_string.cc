#include "lib/pg/connection_string.h"

#include <libpq-fe.h>

#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "lib/base/status.h"

namespace pgbarge::pg {
namespace {

using Options = std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)>;

bool IsDatabaseName(const std::string& text) {
  return text.find_first_of("=:@/") == std::string::npos;
}

absl::Status Malformed(absl::string_view problem) {
  return WithHint(absl::InvalidArgumentError(absl::StrCat("invalid connection string: ", problem)),
                  "Write postgresql://user:password@host:5432/database, with special characters in "
                  "the password percent-encoded (@ as %40, / as %2F), or \"host=... port=... "
                  "user=... dbname=...\".");
}

// libpq's complaint, without the input that it goes on to quote.
std::string WithoutInput(absl::string_view complaint) {
  if (absl::StartsWith(complaint, "missing \"=\"")) {
    return "it is neither a postgresql:// URI nor keyword=value pairs";
  }
  complaint = complaint.substr(0, complaint.find('"'));
  return std::string(complaint.substr(0, complaint.find_last_not_of(": \n") + 1));
}

// libpq ends a URI's password at the first @ or /, and then reports the remainder as a host, port
// or database that it cannot reach.
bool HasStrayAtSign(absl::string_view uri) {
  uri.remove_prefix(uri.find("://") + 3);
  const size_t end_of_user = uri.find_first_of("@/");
  if (end_of_user == absl::string_view::npos) return false;
  if (!absl::StrContains(uri.substr(0, end_of_user), ':')) return false;
  const absl::string_view rest = uri.substr(end_of_user + 1);
  return absl::StrContains(rest.substr(0, rest.find('?')), '@');
}

}  // namespace

absl::Status CheckConnectionString(const std::string& text) {
  if (IsDatabaseName(text)) return absl::OkStatus();

  char* complaint = nullptr;
  const Options options(PQconninfoParse(text.c_str(), &complaint), &PQconninfoFree);
  const std::unique_ptr<char, decltype(&PQfreemem)> complaint_owner(complaint, &PQfreemem);
  if (options == nullptr) return Malformed(WithoutInput(absl::NullSafeStringView(complaint)));

  const bool is_uri =
      absl::StartsWith(text, "postgresql://") || absl::StartsWith(text, "postgres://");
  if (is_uri && HasStrayAtSign(text)) return Malformed("it has an unencoded @ or /");
  for (const PQconninfoOption* option = options.get(); option->keyword != nullptr; ++option) {
    const absl::string_view keyword = option->keyword;
    const std::string value = absl::AsciiStrToLower(absl::NullSafeStringView(option->val));
    if (!absl::EndsWith(keyword, "password") && absl::StrContains(value, "password=")) {
      return Malformed(absl::StrCat("the password became part of \"", keyword,
                                    "\", after an empty value or a wrong separator"));
    }
    if (keyword == "port" && value.find_first_not_of("0123456789, ") != std::string::npos) {
      return Malformed("the port is not a number");
    }
  }
  return absl::OkStatus();
}

std::string WithoutSecrets(const std::string& text) {
  if (IsDatabaseName(text)) return text;
  const Options options(PQconninfoParse(text.c_str(), nullptr), &PQconninfoFree);
  std::string pairs;
  for (const PQconninfoOption* option = options.get();
       option != nullptr && option->keyword != nullptr; ++option) {
    // libpq marks what a form must hide with "*", and keys and debugging options with "D".
    if (option->val == nullptr || *option->dispchar != '\0') continue;
    AppendPair(option->keyword, option->val, pairs);
  }
  return pairs;
}

bool MayHoldPassword(absl::string_view text) {
  if (absl::StrContains(absl::AsciiStrToLower(text), "password")) return true;
  const size_t scheme = text.find("://");
  if (scheme == absl::string_view::npos) return false;
  text.remove_prefix(scheme + 3);
  return absl::StrContains(text, '@') && text.find(':') < text.rfind('@');
}

void AppendPair(absl::string_view keyword, std::string value, std::string& pairs) {
  if (value.empty() || value.find_first_of(" \t\r\n'\\") != std::string::npos) {
    value = absl::StrCat("'", absl::StrReplaceAll(value, {{"'", "\\'"}, {"\\", "\\\\"}}), "'");
  }
  absl::StrAppend(&pairs, pairs.empty() ? "" : " ", keyword, "=", value);
}

std::vector<std::string> MoveToEnvironment(std::map<std::string, std::string>& parameters) {
  const Options options(PQconninfoParse("", nullptr), &PQconninfoFree);
  std::vector<std::string> environment;
  for (const PQconninfoOption* option = options.get();
       option != nullptr && option->keyword != nullptr; ++option) {
    if (option->envvar == nullptr) continue;
    const auto given = parameters.extract(option->keyword);
    environment.push_back(given ? absl::StrCat(option->envvar, "=", given.mapped())
                                : option->envvar);
  }
  return environment;
}

}  // namespace pgbarge::pg
