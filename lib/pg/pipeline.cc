#include "lib/pg/pipeline.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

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
  if (queued_.empty() && PQenterPipelineMode(connection_.get()) != 1) {
    return ConnectionError(connection_.get());
  }
  return absl::OkStatus();
}

absl::Status Pipeline::Prepare(const std::string& name, const std::string& sql,
                               const std::vector<Oid>& parameter_types) {
  RETURN_IF_ERROR(Enter());
  queued_.push_back(Command::kPrepare);
  if (PQsendPrepare(connection_.get(), name.c_str(), sql.c_str(),
                    static_cast<int>(parameter_types.size()), parameter_types.data()) != 1) {
    return ConnectionError(connection_.get());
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

absl::Status Pipeline::Finish(const ResultHandler& on_result) {
  if (queued_.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(connection_.Send(PQpipelineSync(connection_.get())));
  absl::Status error;
  size_t position = 0;
  for (const Command command : std::exchange(queued_, {})) {
    ASSIGN_OR_RETURN(Result result, connection_.NextResult());
    if (result.status() == PGRES_FATAL_ERROR) {
      error.Update(ResultError(result.get()));
      if (IsInterruption(error) && !LostLockWait(error)) return error;
    } else if (error.ok() && command == Command::kExecute) {
      on_result(position++, std::move(result));
    }
    RETURN_IF_ERROR(connection_.NextResult().status());  // The end of this command.
  }
  ASSIGN_OR_RETURN(const Result sync, connection_.NextResult());
  if (sync.status() != PGRES_PIPELINE_SYNC || PQexitPipelineMode(connection_.get()) != 1) {
    return ConnectionError(connection_.get());
  }
  return error;
}

}  // namespace pgbarge::pg
