#include "lib/sinks/destinations/destination.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "lib/base/status.h"
#include "lib/sinks/destinations/kinds.h"

namespace pgbarge::sinks {

absl::StatusOr<std::unique_ptr<Destination>> OpenDestination(const DestinationOptions& options,
                                                             const std::stop_token& stop) {
  Settings settings;
  for (const std::string& pair : options.settings) {
    RETURN_IF_ERROR(settings.Add(pair));
  }
  const auto is = [&](absl::string_view scheme) {
    return absl::StartsWithIgnoreCase(options.url, scheme);
  };
  // A mistyped URL must not become the name of a file.
  const std::string start = options.url.substr(0, options.url.find('/'));
  if (is("file://") || !absl::StrContains(start, ':')) return OpenFile(options, settings, stop);
  if (options.rotate_size != 0) return absl::InvalidArgumentError("only a file can be rotated");
  if (is("kafka://")) return OpenKafka(options, settings, stop);
  if (is("nats://")) return OpenNats(options, settings, stop);
  if (is("http://") || is("https://")) return OpenWebhook(options, settings, stop);
  if (is("exec:")) return OpenCommand(options, settings, stop);
  return absl::InvalidArgumentError(
      "give kafka://, nats://, http:// or https:// and an address, exec: and a command, or the "
      "path of a file; put ./ before a name with a colon");
}

}  // namespace pgbarge::sinks
