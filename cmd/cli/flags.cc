#include "cmd/cli/flags.h"

#include <cerrno>
#include <fstream>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gflags/gflags.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"

namespace pgbarge::cli {
namespace {

constexpr int kMaxFlagFileDepth = 8;
constexpr char kRuleSeparator = '\x1f';  // It goes before each value.
constexpr size_t kMaxTextFile = kMiB;

struct Setting {
  std::string name;  // In lower case, with underscores.
  std::optional<std::string> value;
};

std::string Dashed(const std::string& name) {
  return "--" + absl::StrReplaceAll(name, {{"_", "-"}});
}

const Command::Flag* FindFlag(const Command& command, absl::string_view name) {
  const auto flag = absl::c_find_if(command.flags, [&](const auto& f) { return f.name == name; });
  return flag == command.flags.end() ? nullptr : &*flag;
}

bool IsList(const Command::Flag& flag) {
  return flag.value_name == "PATTERNS" || flag.value_name == "NAMES" || flag.value_name == "IDS" ||
         flag.value_name == "RULE";
}

bool MayLookLikeUri(const Command::Flag& flag) {
  return flag.value_name == "URI" || flag.value_name == "TEXT" || flag.value_name == "COMMAND" ||
         flag.value_name == "RULE";
}

// Reads "--name", "--name=value" or "--name value". Nothing, if `text` is not a flag.
std::optional<Setting> ParseSetting(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (!absl::ConsumePrefix(&text, "-")) return std::nullopt;
  absl::ConsumePrefix(&text, "-");
  const absl::string_view name = text.substr(0, text.find_first_of("= \t"));
  const auto is_name_character = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_';
  };
  if (name.empty() || !absl::c_all_of(name, is_name_character)) return std::nullopt;

  Setting setting = {.name = absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"-", "_"}})};
  if (setting.name == "o") setting.name = "option";  // As for pg_recvlogical.
  text = absl::StripLeadingAsciiWhitespace(text.substr(name.size()));
  if (absl::ConsumePrefix(&text, "=") || !text.empty()) {
    setting.value.emplace(absl::StripLeadingAsciiWhitespace(text));
  }
  return setting;
}

// A flag file's lines are often pasted from a shell command.
std::string Unquote(const std::string& value, absl::string_view quotes) {
  const bool quoted = value.size() >= 2 && absl::StrContains(quotes, value.front()) &&
                      value.back() == value.front();
  return quoted ? value.substr(1, value.size() - 2) : value;
}

// As in "my program" "its argument".
bool HasInnerQuote(const std::string& value) {
  return !value.empty() && value.find(value.front(), 1) < value.size() - 1;
}

// Cuts " # comment" off a line of a flag file. In a rule, a # can be an operator or a part of a
// secret, so only a comment after a value in quotes is certain.
absl::StatusOr<absl::string_view> CutComment(absl::string_view line, bool is_rule) {
  char quote = 0;
  for (size_t i = 1; i < line.size(); ++i) {
    const char c = line[i];
    if (quote == 0 && (c == '"' || c == '\'') && !absl::ascii_isalnum(line[i - 1])) {
      quote = c;
    } else if (c == quote) {
      quote = 0;
    }
    if (quote != 0 || c != '#' || !absl::ascii_isblank(line[i - 1])) continue;
    const absl::string_view before = absl::StripTrailingAsciiWhitespace(line.substr(0, i));
    const absl::string_view after = line.substr(i + 1, 1);
    if (is_rule && (after == ">" || after == "-")) continue;
    const bool is_comment = after.empty() || absl::ascii_isblank(after[0]);
    const bool is_quoted = absl::EndsWith(before, "'") || absl::EndsWith(before, "\"");
    if (is_rule ? is_comment && is_quoted : is_comment || is_quoted) return before;
    return absl::InvalidArgumentError(
        "the # could begin a comment, or belong to the value; put the comment on a line of its "
        "own, or the value in single quotes");
  }
  return line;
}

// Returns the setting on a line of a flag file, without its comment and its quotes.
absl::StatusOr<Setting> ParseFileLine(const Command& command, absl::string_view line) {
  const absl::Status malformed = absl::InvalidArgumentError("write one --flag=value on each line");
  std::optional<Setting> setting = ParseSetting(line);
  if (!setting) return absl::Status(malformed);
  const Command::Flag* flag = FindFlag(command, setting->name);
  // A command has flags of its own, and its shell knows comments.
  const bool is_command = setting->name == "exec" || absl::EndsWith(setting->name, "_command") ||
                          (setting->name == "to" && absl::StrContains(line, "exec:"));
  const absl::StatusOr<absl::string_view> cut =
      CutComment(line, flag != nullptr && flag->value_name == "RULE");
  if (is_command) {
    if (cut.ok() && (absl::EndsWith(*cut, "'") || absl::EndsWith(*cut, "\""))) line = *cut;
  } else if (flag != nullptr || cut.ok()) {
    ASSIGN_OR_RETURN(line, cut);
  }
  Setting result = ParseSetting(line).value_or(Setting());
  if (!result.value) return result;
  if (!is_command && absl::StrContains(*result.value, " --")) return absl::Status(malformed);
  // In a name, double quotes keep the letter case.
  if (!is_command || !HasInnerQuote(*result.value))
    result.value = Unquote(*result.value, flag != nullptr && IsList(*flag) ? "'" : "'\"");
  return result;
}

absl::Status Apply(const Command& command, Setting setting, int depth);

// NOLINTNEXTLINE(misc-no-recursion): bounded by kMaxFlagFileDepth.
absl::Status ApplyFlagFile(const Command& command, const std::string& path, int depth) {
  const std::string file = absl::StrFormat("flag file \"%s\"", path);
  if (depth >= kMaxFlagFileDepth) return absl::InvalidArgumentError(file + " includes itself");
  ASSIGN_OR_RETURN(const std::string text, Annotate(ReadTextFile(path), file));
  const std::string unix_text = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
  int number = 0;
  for (absl::string_view line : absl::StrSplit(unix_text, '\n')) {
    const std::string place = absl::StrFormat("%s, line %d", file, ++number);
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.front() == '#') continue;
    ASSIGN_OR_RETURN(Setting setting, Annotate(ParseFileLine(command, line), place));
    // One file serves all commands.
    if (gflags::CommandLineFlagInfo other;
        FindFlag(command, setting.name) == nullptr &&
        gflags::GetCommandLineFlagInfo(setting.name.c_str(), &other) &&
        (absl::StartsWith(other.filename, "cmd/") || absl::StartsWith(other.filename, "bench/"))) {
      continue;
    }
    RETURN_IF_ERROR(Annotate(Apply(command, std::move(setting), depth + 1), place));
  }
  return absl::OkStatus();
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by kMaxFlagFileDepth.
absl::Status Apply(const Command& command, Setting setting, int depth) {
  const Command::Flag* flag = FindFlag(command, setting.name);
  if (flag == nullptr && setting.name != "flagfile") {
    return absl::InvalidArgumentError(absl::StrCat("unknown flag ", Dashed(setting.name)));
  }
  if (flag != nullptr && flag->value_name.empty() && !setting.value) setting.value = "true";
  if (!setting.value) return absl::InvalidArgumentError(Dashed(setting.name) + " needs a value");
  // Any later complaint about the value would quote it, password and all.
  if ((flag == nullptr || !MayLookLikeUri(*flag)) &&
      (absl::StrContains(*setting.value, "://") ||
       absl::StrContains(*setting.value, "password="))) {
    return absl::InvalidArgumentError(Dashed(setting.name) + " does not take a connection string");
  }
  if (flag == nullptr) return ApplyFlagFile(command, *setting.value, depth);

  const std::string earlier =
      gflags::GetCommandLineFlagInfoOrDie(setting.name.c_str()).current_value;
  if (flag->value_name == "RULE" || flag->is_repeatable) {
    setting.value = earlier + kRuleSeparator + *setting.value;
  } else if (IsList(*flag) && !earlier.empty()) {
    setting.value = earlier + "," + *setting.value;
  }
  if (!gflags::SetCommandLineOption(setting.name.c_str(), setting.value->c_str()).empty()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%s: \"%s\" is not %s", Dashed(setting.name), *setting.value,
                      flag->value_name.empty() ? "true or false" : "a whole number"));
}

std::string Wrap(absl::string_view text, absl::string_view indent) {
  constexpr size_t kWidth = 79;
  std::string wrapped;
  std::string line;
  for (const absl::string_view word : absl::StrSplit(text, ' ')) {
    if (!line.empty() && indent.size() + line.size() + 1 + word.size() > kWidth) {
      absl::StrAppend(&wrapped, indent, std::exchange(line, ""), "\n");
    }
    absl::StrAppend(&line, line.empty() ? "" : " ", word);
  }
  return absl::StrCat(wrapped, indent, line, "\n");
}

}  // namespace

absl::Status SetFlags(const Command& command, const std::vector<std::string>& arguments) {
  for (const Command::Flag& flag : command.flags) {
    if (flag.default_value.empty()) continue;
    gflags::SetCommandLineOptionWithMode(flag.name.c_str(), flag.default_value.c_str(),
                                         gflags::SET_FLAGS_DEFAULT);
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    std::optional<Setting> setting = ParseSetting(arguments[i]);
    if (!setting) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "argument %d after \"%s\" is not a flag; put quotes around a value that has spaces",
          i + 1, command.name));
    }
    if (!setting->value && i + 1 < arguments.size() && !absl::StartsWith(arguments[i + 1], "--")) {
      setting->value.emplace(absl::StripAsciiWhitespace(arguments[++i]));
    }
    RETURN_IF_ERROR(
        WithCode(Apply(command, *std::move(setting), 0), absl::StatusCode::kInvalidArgument));
  }
  return absl::OkStatus();
}

bool WasGiven(const char* flag) { return !gflags::GetCommandLineFlagInfoOrDie(flag).is_default; }

std::vector<std::string> SplitList(absl::string_view list) {
  std::vector<std::string> items(1);
  bool is_quoted = false;
  int depth = 0;
  for (const char c : list) {
    if (c == '"') is_quoted = !is_quoted;
    if (c == '(' && !is_quoted) ++depth;
    if (c == ')' && !is_quoted && depth > 0) --depth;
    if (c == ',' && !is_quoted && depth == 0) {
      items.emplace_back();
    } else {
      items.back() += c;
    }
  }
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  std::erase(items, "");
  return items;
}

std::vector<std::string> SplitRules(const std::string& values) {
  if (values.empty()) return {};
  return absl::StrSplit(values.substr(1), kRuleSeparator);
}

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxTextFile + 1, '\0');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!file.is_open() || file.bad()) return SystemError(errno, "cannot read it");
  text.resize(file.gcount());
  if (text.size() > kMaxTextFile) return absl::InvalidArgumentError("it is larger than 1 MB");
  if (absl::StrContains(text, '\0')) {
    return absl::InvalidArgumentError("it is not UTF-8 text; save it as UTF-8, not UTF-16");
  }
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text) {
  // PostgreSQL spells minutes "min".
  const std::string spelling =
      absl::StrReplaceAll(absl::AsciiStrToLower(text), {{" ", ""}, {"min", "m"}});
  absl::Duration duration;
  if (absl::ParseDuration(spelling, &duration)) return duration;
  // It also has days.
  if (const std::string days = absl::StrReplaceAll(spelling, {{"days", "d"}, {"day", "d"}});
      absl::EndsWith(days, "d") && days.find_first_of("hms") == std::string::npos &&
      absl::ParseDuration(days.substr(0, days.size() - 1) + "h", &duration)) {
    return duration * 24;
  }
  if (absl::ParseDuration(spelling + "s", &duration)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("\"%s\" lacks a unit; for seconds, write %ss", text, spelling));
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("\"%s\" is not a time such as 30s or 2m", text));
}

std::string Help(absl::string_view program, const Command& command) {
  constexpr absl::string_view kIndent = "      ";
  std::string help = absl::StrFormat("Usage: %s %s [FLAGS]\n\n%s\nFlags:\n", program, command.name,
                                     Wrap(command.summary, ""));
  for (const Command::Flag& flag : command.flags) {
    const gflags::CommandLineFlagInfo info = gflags::GetCommandLineFlagInfoOrDie(flag.name.c_str());
    const std::string& value = flag.default_value.empty() ? info.default_value : flag.default_value;
    const std::string usual = value.empty() ? "" : absl::StrCat(" Default: ", value, ".");
    absl::StrAppend(
        &help, "  ", Dashed(flag.name), "=",
        flag.value_name.empty() ? "true|false" : flag.value_name, "\n",
        Wrap((flag.description.empty() ? info.description : flag.description) + usual, kIndent));
  }
  return absl::StrCat(help, "  --flagfile=FILE\n", kIndent,
                      "Reads more flags from FILE, one on each line.\n\nExample:\n  ",
                      command.example, "\n");
}

}  // namespace pgbarge::cli
