#include "cmd/cli/program.h"

#include <algorithm>
#include <csignal>
#include <iostream>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "cmd/cli/flags.h"
#include "glog/logging.h"
#include "lib/pg/connection_string.h"
#include "lib/signals/signals.h"

namespace pgbarge::cli {
namespace {

enum ExitCode { kDone = 0, kFailed = 1, kWrongUsage = 2, kConflict = 3 };

std::string Overview(const Program& program) {
  std::string text = absl::StrFormat("%1$s: %2$s\n\nUsage: %1$s COMMAND [FLAGS]\n\nCommands:\n",
                                     program.name, program.headline);
  for (const Command& command : program.commands) {
    absl::StrAppendFormat(&text, "  %-20s%s\n", command.name, command.headline);
  }
  return absl::StrCat(text, "\n", program.footer, "\n");
}

// If the first argument names a group of commands, removes it and all other commands, and returns
// it with a space.
std::string TakeGroup(std::vector<std::string>& arguments, std::vector<Command>& commands) {
  std::string group = arguments.empty() ? " " : arguments[0] + " ";
  const auto is_outside = [&](const Command& command) {
    return !absl::StartsWithIgnoreCase(command.name, group);
  };
  if (absl::c_all_of(commands, is_outside)) return "";
  std::erase_if(commands, is_outside);
  arguments.erase(arguments.begin());
  return group;
}

// A destination's URL may have a token anywhere after its host, and its settings hold secrets too.
bool MayHoldSecret(absl::string_view previous, absl::string_view argument) {
  const auto is_setting = [](absl::string_view flag) {
    return absl::StartsWith(flag, "--to-option") || absl::StartsWith(flag, "--to_option");
  };
  const bool is_url = (previous == "--to" || absl::StartsWith(argument, "--to=")) &&
                      absl::StrContains(argument, "://");
  return is_url || (is_setting(argument) && absl::StrContains(argument, '=')) ||
         (is_setting(previous) && !absl::StrContains(previous, '='));
}

ExitCode Report(const absl::Status& status, const Program& program, const Command& command) {
  if (status.ok()) return kDone;
  if (absl::IsCancelled(status)) {
    LOG(INFO) << status.message();
    return kDone;
  }
  std::cerr << program.name << ": " << status.message() << "\n";
  if (!absl::IsInvalidArgument(status)) return absl::IsAlreadyExists(status) ? kConflict : kFailed;
  std::cerr << "See " << program.name << " " << command.name << " --help.\n";
  return kWrongUsage;
}

}  // namespace

std::vector<std::string> TakeArguments(int argc, char** argv) {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  for (int i = 1; i < argc; ++i) {
    const absl::string_view argument = argv[i];
    if (!pg::MayHoldPassword(argument) && !MayHoldSecret(i > 1 ? arguments[i - 2] : "", argument))
      continue;
    const size_t value = absl::StartsWith(argument, "-") ? argument.find('=') + 1 : 0;
    std::fill(argv[i] + value, argv[i] + argument.size(), '*');
  }
  return arguments;
}

int RunCommand(Program program, std::vector<std::string> arguments) {
  bool wants_help = std::erase(arguments, "--help") + std::erase(arguments, "-h") > 0;
  if (!arguments.empty() && arguments[0] == "help") {
    wants_help = true;
    arguments.erase(arguments.begin());
  }
  const std::string group = TakeGroup(arguments, program.commands);
  if (arguments.empty()) {
    (wants_help ? std::cout : std::cerr) << Overview(program);
    return wants_help ? kDone : kWrongUsage;
  }
  const auto command = absl::c_find_if(program.commands, [&](const Command& known) {
    return absl::EqualsIgnoreCase(known.name, group + arguments[0]);
  });
  if (command == program.commands.end()) {
    // Anything but a word may be a misplaced connection string.
    std::cerr << program.name
              << (absl::c_all_of(arguments[0], absl::ascii_isalpha)
                      ? absl::StrFormat(": unknown command \"%s\"\n\n", group + arguments[0])
                      : ": the command must come first\n\n")
              << Overview(program);
    return kWrongUsage;
  }
  if (wants_help) {
    std::cout << Help(program.name, *command);
    return kDone;
  }
  if (command->on_hangup != nullptr) std::signal(SIGHUP, SIG_DFL);
  const auto on_hangup = [survives = command->survives_hangup, handle = command->on_hangup] {
    if (handle != nullptr) {
      handle();
      return false;
    }
    LOG(WARNING) << "received SIGHUP, "
                 << (survives ? "and going on: there is nothing to reload, and SIGTERM stops it"
                              : "and stopping");
    return !survives;
  };
  const std::stop_token stop = command->heeds_stop ? StopOnSignal(on_hangup) : std::stop_token();
  const absl::Status parsed = SetFlags(*command, {arguments.begin() + 1, arguments.end()});
  return Report(parsed.ok() ? command->run(stop) : parsed, program, *command);
}

}  // namespace pgbarge::cli
