#include "lib/pg/dial.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <future>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/connection_string.h"
#include "lib/pg/error.h"

namespace pgbarge::pg {
namespace {

// Returns the options to which the user gives a value: in the string, a service file or the
// environment. libpq has resolved all three when it refuses this sslmode, and contacts no server.
std::set<std::string> OptionsThatAreSet(const std::string& connection_string) {
  const std::array<const char*, 3> keywords = {"dbname", "sslmode", nullptr};
  const std::array<const char*, 3> values = {connection_string.c_str(), "none", nullptr};
  const Handle refused(PQconnectStartParams(keywords.data(), values.data(), 1));
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> options(
      PQconninfo(refused.get()), &PQconninfoFree);
  std::set<std::string> names;
  for (const PQconninfoOption* option = options.get();
       option != nullptr && option->keyword != nullptr; ++option) {
    if (option->val != nullptr && *option->val != '\0') names.insert(option->keyword);
  }
  return names;
}

// Returns function(keywords, values, expand_dbname). `session_attrs`, unless it is empty, replaces
// the user's target_session_attrs.
template <typename Function>
auto CallWithParameters(const ConnectOptions& options, const char* session_attrs,
                        Function function) {
  const std::string connection_string(absl::StripAsciiWhitespace(options.connection_string));
  const std::string timeout =
      absl::StrCat(std::clamp<int64_t>(absl::ToInt64Seconds(options.network_timeout / 3), 2, 10));
  const char* not_replication = options.allows_pooler ? "" : "false";
  using Setting = std::pair<const char*, const char*>;
  std::vector<Setting> settings = {{"fallback_application_name", "pgbarge"},
                                   {"connect_timeout", timeout.c_str()},
                                   {"keepalives_idle", "20"},
                                   {"keepalives_interval", "10"},
                                   {"keepalives_count", "4"},
                                   {"tcp_user_timeout", "60000"}};
  const std::set<std::string> given = OptionsThatAreSet(connection_string);
  std::erase_if(settings, [&](const Setting& usual) { return given.contains(usual.first); });
  // The user's string is expanded at "dbname", and does not override what follows.
  settings.insert(settings.end(),
                  {{"dbname", connection_string.c_str()},
                   {"replication", options.replication ? "database" : not_replication},
                   {"target_session_attrs", session_attrs},
                   {nullptr, nullptr}});
  return function(Collect(settings, &Setting::first).data(),
                  Collect(settings, &Setting::second).data(), 1);
}

// On a thread that a stop request leaves to its timeout. libpq's own non-blocking calls would not
// go on to the next host of a list when one is silent.
template <typename T, typename Function>
absl::StatusOr<T> CallInterruptibly(const ConnectOptions& options, Function function,
                                    const char* session_attrs = "") {
  RETURN_IF_ERROR(CheckStop(options.stop));
  std::packaged_task<T()> task(
      [=] { return T(CallWithParameters(options, session_attrs, function)); });
  std::future<T> result = task.get_future();
  std::thread thread(std::move(task));
  const auto ends_within = [&](std::chrono::milliseconds time) {
    return result.wait_for(time) == std::future_status::ready;
  };
  while (!options.stop.stop_requested() && !ends_within(std::chrono::milliseconds(50))) {
  }
  // The caller may be about to exit, which frees OpenSSL under a thread that still uses it. One
  // that takes longer than this is only waiting for a silent server.
  ends_within(std::chrono::seconds(1)) ? thread.join() : thread.detach();
  RETURN_IF_ERROR(CheckStop(options.stop));
  return result.get();
}

bool AsksForReadWrite(PGconn* connection) {
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> options(PQconninfo(connection),
                                                                             &PQconninfoFree);
  for (const PQconninfoOption* option = options.get();
       option != nullptr && option->keyword != nullptr; ++option) {
    if (absl::string_view(option->keyword) == "target_session_attrs") {
      return absl::NullSafeStringView(option->val) == "read-write";
    }
  }
  return false;
}

}  // namespace

absl::StatusOr<Handle> Dial(const ConnectOptions& options) {
  RETURN_IF_ERROR(
      CheckConnectionString(std::string(absl::StripAsciiWhitespace(options.connection_string))));
  ASSIGN_OR_RETURN(Handle handle, CallInterruptibly<Handle>(options, &PQconnectdbParams));
  // libpq passes over a primary under default_transaction_read_only, which Connection turns off.
  if (PQstatus(handle.get()) != CONNECTION_OK && !options.allows_pooler &&
      AsksForReadWrite(handle.get())) {
    ASSIGN_OR_RETURN(handle, CallInterruptibly<Handle>(options, &PQconnectdbParams, "primary"));
  }
  if (PQstatus(handle.get()) != CONNECTION_OK || PQsetnonblocking(handle.get(), 1) != 0) {
    return ConnectionError(handle.get());
  }
  return handle;
}

absl::StatusOr<bool> ServerAnswers(const ConnectOptions& options) {
  ASSIGN_OR_RETURN(const PGPing answer, CallInterruptibly<PGPing>(options, &PQpingParams));
  return answer == PQPING_OK;
}

}  // namespace pgbarge::pg
