// The parts of a destination's URL, and the settings that go with it.
#ifndef PGBARGE_LIB_SINKS_DESTINATIONS_ADDRESS_H_
#define PGBARGE_LIB_SINKS_DESTINATIONS_ADDRESS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace pgbarge::sinks {

// NAME=VALUE pairs. An error never quotes a value, which may be a secret.
class Settings {
 public:
  absl::Status Add(absl::string_view pair);

  // Each of these removes the setting. Of several with one name, the last counts.
  std::string Take(const std::string& name, const std::string& otherwise = "");
  absl::StatusOr<bool> TakeBool(const std::string& name, bool otherwise);
  absl::StatusOr<uint64_t> TakeCount(const std::string& name, uint64_t otherwise);
  std::vector<std::string> TakeAll(const std::string& name);
  // Returns the settings that are left, in the order of their names.
  std::map<std::string, std::string> TakeRest();
  // Refuses if any is left. `known` lists those that are taken.
  absl::Status CheckAllTaken(absl::string_view known) const;

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

// SCHEME://[USER[:PASSWORD]@]HOST:PORT,.../[TOPIC][?NAME=VALUE&...]
struct BrokerAddress {
  // Adds the query to `settings`, and takes the topic's template from there if the path has none.
  static absl::StatusOr<BrokerAddress> Parse(absl::string_view url,
                                             const std::string& default_topic, Settings& settings);

  std::string user;
  std::string password;
  std::string hosts;
  std::string topic;
};

// Returns `name` with each byte that is not a letter, a digit, "_" or in `kept` as "-" and two hex
// digits, which both Kafka and NATS take in a topic.
std::string EscapeTopicPart(absl::string_view name, absl::string_view kept = "");

// Refuses a template with a placeholder that is not among `placeholders`, or with a character that
// a broker does not take.
absl::Status CheckTopicTemplate(const std::string& text,
                                const std::vector<std::string>& placeholders);

// The error for a message that a destination will never take.
absl::Status Refused(absl::string_view label, absl::string_view key, absl::string_view cause,
                     absl::string_view hint);

}  // namespace pgbarge::sinks

#endif  // PGBARGE_LIB_SINKS_DESTINATIONS_ADDRESS_H_
