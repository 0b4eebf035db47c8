#include "lib/pg/pipeline.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/base/checksum.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "lib/pg/origin.h"
#include "lib/pg/quote.h"

// NOLINTBEGIN(misc-no-recursion): a query that waits asks a second connection for the cause.
namespace pgbarge::pg {
namespace {

constexpr int kTextFormat = 0;
constexpr int kBinaryFormat = 1;

}  // namespace

void Parameters::Clear() {
  values_.clear();
  lengths_.clear();
  formats_.clear();
  text_.clear();
}

void Parameters::Add(const char* value, size_t length, int format) {
  values_.push_back(value);
  lengths_.push_back(static_cast<int>(length));
  formats_.push_back(format);
}

void Parameters::AddNull() { Add(nullptr, 0, kBinaryFormat); }

void Parameters::AddBinary(absl::string_view bytes) {
  Add(bytes.empty() ? "" : bytes.data(), bytes.size(), kBinaryFormat);
}

void Parameters::AddText(absl::string_view text) {
  Add(nullptr, text.size(), kTextFormat);
  text_.append(text.data(), text.size()).push_back('\0');
}

absl::Status Pipeline::Enter() {
  if (!queued_.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(connection_.WaitForOtherTasks([&] { return !connection_.is_executing_; }));
  return PQenterPipelineMode(connection_.get()) == 1
             ? absl::OkStatus()
             : connection_.Named(ConnectionError(connection_.get()));
}

absl::Status Pipeline::Prepare(const std::string& name, const std::string& sql,
                               const std::vector<Oid>& parameter_types) {
  RETURN_IF_ERROR(Enter());
  queued_.push_back(Command::kPrepare);
  if (PQsendPrepare(connection_.get(), name.c_str(), sql.c_str(),
                    static_cast<int>(parameter_types.size()), parameter_types.data()) != 1) {
    return connection_.Named(ConnectionError(connection_.get()));
  }
  return absl::OkStatus();
}

absl::Status Pipeline::Execute(const std::string& name, Parameters& parameters) {
  RETURN_IF_ERROR(Enter());
  const char* text = parameters.text_.data();
  for (size_t i = 0; i < parameters.values_.size(); ++i) {
    if (parameters.formats_[i] != kTextFormat) continue;
    parameters.values_[i] = text;
    text += parameters.lengths_[i] + 1;
  }
  queued_.push_back(Command::kExecute);
  const int queued = PQsendQueryPrepared(
      connection_.get(), name.c_str(), static_cast<int>(parameters.values_.size()),
      parameters.values_.data(), parameters.lengths_.data(), parameters.formats_.data(), 0);
  // Left alone, libpq would buffer without limit for a server that is slow to read.
  constexpr size_t kBytesPerSend = size_t{32} * 1024;
  constexpr size_t kBytesPerCommand = 64;
  unsent_bytes_ += absl::c_accumulate(parameters.lengths_, kBytesPerCommand);
  if (queued == 1 && unsent_bytes_ < kBytesPerSend) return absl::OkStatus();
  unsent_bytes_ = 0;
  return connection_.Send(queued);
}

absl::Status Pipeline::ExecuteWithText(const std::string& name,
                                       const std::vector<std::string>& parameters) {
  Parameters values;
  for (const std::string& parameter : parameters) values.AddText(parameter);
  return Execute(name, values);
}

absl::Status Pipeline::Run(const std::string& sql, const std::vector<std::string>& parameters) {
  RETURN_IF_ERROR(Prepare("", sql, {}));
  return ExecuteWithText("", parameters);
}

absl::Status Pipeline::Queue(const Request& request) {
  const auto known = connection_.prepared_.find(request.name);
  std::string& name =
      known != connection_.prepared_.end() ? known->second : prepared_[request.name];
  if (name.empty()) {
    if (!request.name.empty())
      name = absl::StrCat(request.name, "_", ++connection_.prepared_count_);
    RETURN_IF_ERROR(Prepare(name, request.sql, {}));
  }
  return ExecuteWithText(name, request.parameters);
}

Pipeline::Settings Pipeline::SettingsFor(const std::vector<Request>& requests) const {
  Settings settings;
  if (!connection_.empty_search_path_) settings.emplace_back("search_path", "");
  if (absl::c_any_of(requests, [](const Request& request) { return !request.name.empty(); })) {
    settings.emplace_back("plan_cache_mode", "force_generic_plan");
  }
  return settings;
}

absl::Status Pipeline::ChangeSettings(const Settings& settings, bool restores, bool prepares) {
  if (settings.empty()) return absl::OkStatus();
  const auto call = [&](std::string* sql, const auto& setting) {
    absl::StrAppend(sql, "pg_catalog.set_config('", setting.first, "', ",
                    restores ? "NULL" : QuoteLiteral(setting.second), ", true)");
  };
  Request request = {"SELECT " + absl::StrJoin(settings, ", ", call)};
  if (prepares) request.name = "pgbarge_set_" + ShortChecksum(request.sql);
  RETURN_IF_ERROR(Queue(request));
  queued_.back() = Command::kChangeSettings;
  return absl::OkStatus();
}

absl::Status Pipeline::QueryAll(const std::vector<Request>& requests) {
  const Settings settings = SettingsFor(requests);
  RETURN_IF_ERROR(ChangeSettings(settings, /*restores=*/false));
  for (const Request& request : requests) {
    RETURN_IF_ERROR(Queue(request));
  }
  return ChangeSettings(settings, /*restores=*/true);
}

// COMMIT by itself would roll a failed transaction back, and succeed.
absl::Status Pipeline::CommitAfter(const std::vector<Request>& requests, bool is_durable) {
  Settings settings = SettingsFor(requests);
  if (settings.empty()) settings.emplace_back("search_path", "");
  if (!is_durable) settings.emplace_back("synchronous_commit", "off");
  RETURN_IF_ERROR(ChangeSettings(settings, /*restores=*/false, /*prepares=*/true));
  for (const Request& request : requests) {
    RETURN_IF_ERROR(Queue(request));
  }
  if (connection_.has_origin_) {
    RETURN_IF_ERROR(Queue({.sql = kSetOriginTimeSql, .name = "pgbarge_origin"}));
    queued_.back() = Command::kChangeSettings;
  }
  return Queue({.sql = "COMMIT", .name = "pgbarge_COMMIT"});
}

absl::Status Pipeline::Send() {
  if (queued_.empty() || number_) return absl::OkStatus();
  number_ = connection_.pipelines_sent_++;
  sent_at_ = MonotonicNow();
  return connection_.Send(PQpipelineSync(connection_.get()));
}

absl::Status Pipeline::Finish(const ResultHandler& on_result) {
  if (queued_.empty()) return absl::OkStatus();
  absl::Status status = Send();
  if (status.ok()) {
    status =
        connection_.WaitForOtherTasks([&] { return connection_.pipelines_finished_ == number_; });
  }
  if (status.ok()) status = ReadResults(on_result);
  if (status.ok()) connection_.prepared_.merge(prepared_);
  if (!LeavesConnectionUsable(status)) connection_.lost_ = status;
  return status;
}

absl::Status Pipeline::ReadResults(const ResultHandler& on_result) {
  absl::Status error;
  size_t position = 0;
  for (const Command command : std::exchange(queued_, {})) {
    ASSIGN_OR_RETURN(Result result, connection_.NextResult());
    if (result.status() == PGRES_FATAL_ERROR) {
      error.Update(connection_.Named(ResultError(result.get())));
      if (!LeavesConnectionUsable(error)) return error;
    } else if (error.ok() && command == Command::kExecute) {
      on_result(position++, std::move(result));
    }
    RETURN_IF_ERROR(connection_.NextResult().status());  // The end of this command.
  }
  ASSIGN_OR_RETURN(const Result sync, connection_.NextResult());
  const bool is_last = ++connection_.pipelines_finished_ == connection_.pipelines_sent_;
  if (sync.status() != PGRES_PIPELINE_SYNC ||
      (is_last && PQexitPipelineMode(connection_.get()) != 1)) {
    return connection_.Named(ConnectionError(connection_.get()));
  }
  connection_.round_trip_ = std::min(connection_.round_trip_, MonotonicNow() - sent_at_);
  number_.reset();
  return error;
}

}  // namespace pgbarge::pg
// NOLINTEND(misc-no-recursion)
