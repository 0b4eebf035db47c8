// Turns transactions into messages. Values must have arrived as text.
#ifndef PGBARGE_LIB_SINKS_JSON_FORMAT_H_
#define PGBARGE_LIB_SINKS_JSON_FORMAT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lib/cdc/sink.h"
#include "lib/sinks/destinations/destination.h"

namespace pgbarge::sinks {

struct FormatContext {
  cdc::SourceInfo source;
  Destination::Kind destination = Destination::Kind::kFile;
  bool tombstones = false;
};

// An object caches by table, so it serves only one Consume() call.
class Format {
 public:
  // Takes a message that lacks its topic, ID and label.
  using Emit = absl::FunctionRef<absl::Status(Message&)>;

  virtual ~Format() = default;

  // Refuses a destination that the format's options do not fit.
  virtual absl::Status Start(const FormatContext& context) = 0;
  virtual bool needs_change_lsns() const = 0;

  virtual absl::Status Begin(const cdc::Transaction& transaction, Emit emit) = 0;
  // A truncate comes once for each table, which is in `change.table`.
  virtual absl::Status Append(const cdc::Change& change, Emit emit) = 0;
  virtual absl::Status Commit(Emit emit) = 0;
  // Leaves a snapshot or a table sync unfinished, as a crash would.
  virtual absl::Status Abandon(Emit /*emit*/) { return absl::OkStatus(); }
};

// `options` are NAME=VALUE, or a NAME that is to be true.
absl::StatusOr<std::unique_ptr<Format>> MakeWal2Json(const std::vector<std::string>& options);
absl::StatusOr<std::unique_ptr<Format>> MakeDebezium(const std::vector<std::string>& options);

// The JSON object that both formats have for a schema change.
std::string SchemaChangeJson(const cdc::SchemaChange& change, bool is_bytes);

// Writes the key of a row as a JSON object, with the values that `append` writes. The key is the
// replica identity or, if that is FULL or NOTHING, the primary key.
class KeyWriter {
 public:
  using AppendValue = absl::FunctionRef<absl::Status(const cdc::Value&, std::string&)>;

  static bool IsInKey(const cdc::Table& table, const cdc::Column& column);

  // Sets `key` and `former_key`. The first is empty if the table has no key, and the second unless
  // an update has changed the key.
  absl::Status Write(const cdc::Change& change, bool is_bytes, AppendValue append);
  // Whether `change`, which Write() was given last, is about more than one key's row.
  bool IsBarrier(const cdc::Change& change) const {
    return key.empty() && change.kind != cdc::Change::Kind::kInsert;
  }

  std::string key;
  std::string former_key;
};

// Returns the value that an update has left as it was, if the old row has it.
std::optional<cdc::Value> FindUnchanged(const cdc::Change& change, const cdc::Value& value);

// Splits an option into its name, in lower case, and its value.
std::pair<std::string, std::string> SplitOption(absl::string_view option);
absl::StatusOr<bool> ParseBoolOption(const std::string& name, const std::string& value);

}  // namespace pgbarge::sinks

#endif  // PGBARGE_LIB_SINKS_JSON_FORMAT_H_
