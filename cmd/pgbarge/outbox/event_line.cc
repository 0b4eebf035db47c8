#include "cmd/pgbarge/outbox/event_line.h"

#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "cmd/cli/flags.h"
#include "lib/base/status.h"
#include "lib/outbox/db/json.h"
#include "lib/outbox/db/schema.h"
#include "nlohmann/json.hpp"

namespace pgbarge::cli {
namespace {

using JsonMembers = std::map<std::string, absl::string_view>;

bool IsUnfinishedJson(absl::string_view line) {
  line = absl::StripAsciiWhitespace(line);
  if ((!absl::StartsWith(line, "[") && !absl::StartsWith(line, "{")) ||
      nlohmann::json::accept(line))
    return false;
  try {
    return nlohmann::json::parse(line).is_discarded();
  } catch (const nlohmann::json::exception& error) {
    return absl::StrContains(error.what(), "unexpected end of input");
  }
}

// A string's content, or else the JSON as it is written.
std::string TextOfJson(absl::string_view json) {
  return absl::StartsWith(json, "\"") ? nlohmann::json::parse(json).get<std::string>()
                                      : std::string(json);
}

// The members of a valid JSON object, apart from null ones. Their values stay as they are written,
// since a parser would round long numbers.
JsonMembers MembersOf(absl::string_view object) {
  JsonMembers members;
  std::string name;
  size_t start = 1;
  int depth = 0;
  bool is_in_string = false;
  for (size_t i = 0; i < object.size(); ++i) {
    const char c = object[i];
    if (c == '"') is_in_string = !is_in_string;
    if (is_in_string) {
      i += c == '\\' ? 1 : 0;
      continue;
    }
    if (depth == 1 && (c == ':' || c == ',' || c == '}')) {
      const absl::string_view part = absl::StripAsciiWhitespace(object.substr(start, i - start));
      start = i + 1;
      if (c == ':') name = TextOfJson(part);
      if (c != ':' && !part.empty() && part != "null") members[name] = part;
    }
    depth += static_cast<int>(c == '{' || c == '[') - static_cast<int>(c == '}' || c == ']');
  }
  return members;
}

absl::Status SetMessageField(outbox::Message& message, const std::string& name,
                             absl::string_view value) {
  const std::map<std::string, std::string*> texts = {{"topic", &message.topic},
                                                     {"payload", &message.payload},
                                                     {"key", &message.key},
                                                     {"dedupe_key", &message.dedupe_key}};
  // What dispatch and dead print can be published again.
  const std::set<absl::string_view> ignored = {"id",    "published", "attempt",   "subscription",
                                               "error", "died",      "blocks_key"};
  if (const auto text = texts.find(name); text != texts.end()) {
    *text->second = TextOfJson(value);
  } else if (name == "dedupe_for") {
    ASSIGN_OR_RETURN(message.dedupe_for, Annotate(ParseDuration(TextOfJson(value)), name));
  } else if (name == "headers") {
    if (value.front() != '{')
      return Refusal("its headers are not an object", R"(Write them as {"name": "value"}.)");
    for (const auto& [header, json] : MembersOf(value)) message.headers[header] = TextOfJson(json);
  } else if (!ignored.contains(name)) {
    return Refusal(absl::StrFormat("it has an unknown field \"%s\"", name),
                   "The fields are payload, topic, key, headers, dedupe_key and dedupe_for.");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<outbox::Message> ParseEventLine(std::string line, InputFormat format,
                                               outbox::Message defaults) {
  if (outbox::AsUtf8(line) != line || absl::StrContains(line, '\0'))
    return Refusal("it is not UTF-8 text",
                   "Save the input as UTF-8, and not as UTF-16 or Latin-1.");
  if (format != InputFormat::kText && IsUnfinishedJson(line)) {
    return Refusal("it begins a JSON value that spans several lines",
                   "Put each event on one line, as jq -c '.[]' does for an array. To publish each "
                   "line as it is, pass --input=text.");
  }
  if (format != InputFormat::kEvents) {
    defaults.payload = std::move(line);
    return defaults;
  }
  const absl::string_view object = absl::StripAsciiWhitespace(line);
  const bool is_object = absl::StartsWith(object, "{") && nlohmann::json::accept(object);
  const JsonMembers members = is_object ? MembersOf(object) : JsonMembers();
  if (!members.contains("payload"))
    return Refusal("it is not a JSON object with a payload",
                   R"(Write it as {"key": "order-7", "payload": {"id": 7}}.)");
  for (const auto& [name, value] : members) RETURN_IF_ERROR(SetMessageField(defaults, name, value));
  if (defaults.topic.empty())
    return Refusal("it has no topic", "Give it a field \"topic\", or pass --topic.");
  RETURN_IF_ERROR(
      WithCode(outbox::CheckName("topic", defaults.topic), absl::StatusCode::kFailedPrecondition));
  return defaults;
}

}  // namespace pgbarge::cli
