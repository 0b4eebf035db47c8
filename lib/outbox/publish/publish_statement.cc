#include "lib/outbox/publish/publish_statement.h"

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/outbox/db/schema.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"

namespace pgbarge::outbox {
namespace {

// Under an unknown format version, these write nothing, and only report it. Without the LIMIT, the
// planner expects thousands of versions, and plans each call anew.
static_assert(kFormatVersion == 2);
constexpr const char* kPublishSql = R"(
    SELECT version, CASE WHEN version IN (1, 2) THEN
             pgbarge_outbox.publish($1, $2, $3, jsonb_object(nullif($4::text[], '{}')), $5, $6) END
    FROM pgbarge_outbox.version LIMIT 1)";
constexpr const char* kPublishBatchSql = R"(
    SELECT version, id FROM (TABLE pgbarge_outbox.version LIMIT 1) installed LEFT JOIN LATERAL (
        SELECT pgbarge_outbox.publish_batch($1, $2, $3, ARRAY(
            SELECT jsonb_object(nullif(pairs::text[], '{}')) FROM unnest($4::text[]) pairs), $5, $6)
        WHERE version IN (1, 2)) published(id) ON true)";
constexpr size_t kParameters = 6;

absl::Status Invalid(absl::string_view problem, absl::string_view hint) {
  return WithHint(absl::InvalidArgumentError(problem), hint);
}

absl::StatusOr<std::vector<std::string>> ParametersOf(const Message& message) {
  RETURN_IF_ERROR(CheckName("topic", message.topic));
  if (message.payload.size() > kMaxPayload) {
    return Invalid(absl::StrFormat("the payload has %d bytes, which is larger than 8 MB",
                                   message.payload.size()),
                   "Store it elsewhere, and publish a reference to it.");
  }
  std::vector<absl::string_view> pairs;
  for (const auto& [name, value] : message.headers) pairs.insert(pairs.end(), {name, value});
  std::vector<std::string> parameters = {message.topic,      message.payload,
                                         message.key,        pg::ArrayLiteral(pairs),
                                         message.dedupe_key, IntervalParameter(message.dedupe_for)};
  constexpr std::array<const char*, kParameters> kNames = {"topic",   "payload",    "key",
                                                           "headers", "dedupe key", "time"};
  for (size_t i = 0; i < kParameters; ++i) {
    if (!absl::StrContains(parameters[i], '\0')) continue;
    return Invalid(absl::StrFormat("there is a NUL byte in the %s", kNames[i]),
                   "It must be text: use UTF-8 and not UTF-16, and base64 for binary data.");
  }
  return parameters;
}

}  // namespace

absl::StatusOr<Statement> PublishStatement(absl::Span<const Message> messages) {
  Statement statement = {kPublishBatchSql, std::vector<std::string>(kParameters, "{")};
  size_t bytes = 0;
  for (const Message& message : messages) {
    absl::StatusOr<std::vector<std::string>> values = ParametersOf(message);
    if (!values.ok() && messages.size() == 1) return values.status();
    if (!values.ok()) {
      return Annotate(values.status(), absl::StrCat("message ", &message - messages.data() + 1));
    }
    for (const std::string& value : *values) bytes += value.size();
    if (bytes > kMaxBatch) {
      return Invalid("the batch is larger than 128 MB", "Publish it in several calls.");
    }
    if (messages.size() == 1) return Statement{kPublishSql, *std::move(values)};
    for (size_t i = 0; i < kParameters; ++i) {
      absl::StrAppend(&statement.parameters[i], pg::QuoteArrayElement((*values)[i]), ",");
    }
  }
  for (std::string& array : statement.parameters) array.back() = '}';
  return statement;
}

absl::StatusOr<std::vector<int64_t>> PublishedIds(
    const absl::StatusOr<std::vector<Rows>>& outcome) {
  if (!outcome.ok()) {
    constexpr absl::string_view kDataException = "22";
    return absl::StartsWith(pg::SqlState(outcome.status()), kDataException)
               ? WithCode(outcome.status(), absl::StatusCode::kInvalidArgument)
               : ExplainMissingSchema(outcome.status());
  }
  const Rows& rows = outcome->front();
  // An older format takes events too, so that applications can be deployed before its upgrade.
  const int64_t version = rows.size() > 0 ? rows.Int(0, 0) : 0;
  if (version < 1 || version > kFormatVersion) return CheckVersion(version);
  std::vector<int64_t> ids;
  ids.reserve(rows.size());
  for (int i = 0; i < rows.size(); ++i) ids.push_back(rows.Int(i, 1));
  return ids;
}

}  // namespace pgbarge::outbox
