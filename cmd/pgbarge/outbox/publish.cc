#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "cmd/cli/flags.h"
#include "cmd/cli/text.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/outbox/event_line.h"
#include "cmd/pgbarge/outbox/flags.h"
#include "cmd/pgbarge/outbox/line_reader.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/outbox/db/connection.h"
#include "lib/outbox/db/schema.h"
#include "lib/outbox/publisher.h"

DEFINE_string(input, "lines",
              "With lines, each line is a payload, and JSON that spans lines is refused. With "
              "text, it is not. With events, each is a JSON object with a payload, and any of "
              "topic, key, headers, dedupe_key and dedupe_for.");
DEFINE_string(key, "", "The key of all these events, which are then handled in order.");

namespace pgbarge::cli {
namespace {

constexpr size_t kEventsPerBatch = 1000;
constexpr size_t kBytesPerBatch = kMiB;
// Lines from a pipe are committed when it pauses, and at this interval if it does not.
constexpr absl::Duration kPause = absl::Milliseconds(100);
constexpr absl::Duration kCommitInterval = absl::Seconds(1);

class LinePublisher {
 public:
  LinePublisher(const std::string& database, InputFormat format, outbox::Message defaults,
                const std::stop_token& stop)
      : format_(format),
        defaults_(std::move(defaults)),
        stop_(stop),
        connection_(outbox::Endpoint(database, /*prepared_statements=*/false), {.stop = stop}),
        publisher_({.database = database, .prepared_statements = false}) {}

  absl::Status Run() {
    RETURN_IF_ERROR(outbox::CheckSchema(connection_));
    const absl::Status status = PublishAll();
    if (!status.ok()) return WithDetail(status, PublishedLines());
    std::cout << "published " << Count(published_ - duplicates_, "event");
    if (duplicates_ > 0) std::cout << ", and left out " << Count(duplicates_, "duplicate");
    std::cout << "\n";
    return absl::OkStatus();
  }

 private:
  absl::Status PublishAll() {
    struct stat input = {};
    const bool is_file = fstat(STDIN_FILENO, &input) == 0 && S_ISREG(input.st_mode);
    while (!lines_.has_ended()) {
      ASSIGN_OR_RETURN(const bool has_line, TakeLine());
      if (!has_line || (!is_file && MonotonicNow() >= commit_by_)) {
        RETURN_IF_ERROR(Commit());
      } else if (batch_.size() >= kEventsPerBatch || batch_bytes_ >= kBytesPerBatch) {
        RETURN_IF_ERROR(Send());
      }
    }
    return Commit();
  }

  absl::StatusOr<bool> TakeLine() {
    absl::StatusOr<std::optional<std::string>> line = lines_.Next(kPause, stop_);
    if (absl::IsOutOfRange(line.status())) {
      line = Refusal("the payload is larger than 8 MB",
                     "Store it elsewhere, and publish a reference to it.");
    } else {
      RETURN_IF_ERROR(line.status());
      if (!*line) return false;
    }
    const std::string place = absl::StrCat("cannot publish line ", lines_.number());
    RETURN_IF_ERROR(Annotate(line.status(), place));
    std::string text = std::move(*line).value_or("");
    batch_bytes_ += text.size();
    ASSIGN_OR_RETURN(outbox::Message message,
                     Annotate(ParseEventLine(std::move(text), format_, defaults_), place));
    batch_.push_back(std::move(message));
    commit_by_ = std::min(commit_by_, MonotonicNow() + kCommitInterval);
    return true;
  }

  absl::Status Send() {
    if (batch_.empty()) return absl::OkStatus();
    if (uncommitted_ == 0) {
      RETURN_IF_ERROR(connection_.Run({{"BEGIN"}}).status());
    }
    // It may be waiting for another transaction's key.
    const std::unique_ptr<PGcancel, decltype(&PQfreeCancel)> cancel(
        PQgetCancel(connection_.handle()), &PQfreeCancel);
    const std::stop_callback on_stop(stop_, [&] {
      std::array<char, 256> error;
      PQcancel(cancel.get(), error.data(), error.size());
    });
    RETURN_IF_ERROR(CheckStop(stop_));
    ASSIGN_OR_RETURN(const std::vector<int64_t> ids,
                     publisher_.PublishBatch(connection_.handle(), batch_));
    duplicates_ += std::count(ids.begin(), ids.end(), outbox::kDuplicate);
    uncommitted_ += batch_.size();
    batch_.clear();
    batch_bytes_ = 0;
    return absl::OkStatus();
  }

  absl::Status Commit() {
    RETURN_IF_ERROR(Send());
    if (uncommitted_ == 0) return absl::OkStatus();
    is_in_doubt_ = true;
    RETURN_IF_ERROR(Annotate(connection_.Run({{"COMMIT"}}).status(), "could not commit"));
    is_in_doubt_ = false;
    publisher_.Committed();
    published_ += std::exchange(uncommitted_, 0);
    last_published_line_ = lines_.number();
    commit_by_ = absl::InfiniteFuture();
    return absl::OkStatus();
  }

  // Says which lines were published, for an error message.
  std::string PublishedLines() const {
    const std::string unknown = absl::StrFormat("Lines %d to %d are either all published, or none.",
                                                last_published_line_ + 1, lines_.number());
    if (published_ == 0) return is_in_doubt_ ? unknown : "Nothing was published.";
    return absl::StrFormat("Lines 1 to %d were published. %s", last_published_line_,
                           is_in_doubt_ ? unknown : "The rest were not.");
  }

  const InputFormat format_;
  const outbox::Message defaults_;
  const std::stop_token stop_;
  outbox::Connection connection_;
  outbox::Publisher publisher_;
  LineReader lines_{STDIN_FILENO, outbox::kMaxPayload};
  std::vector<outbox::Message> batch_;
  size_t batch_bytes_ = 0;
  uint64_t uncommitted_ = 0;
  uint64_t published_ = 0;
  uint64_t duplicates_ = 0;
  int64_t last_published_line_ = 0;
  absl::Time commit_by_ = absl::InfiniteFuture();
  bool is_in_doubt_ = false;
};

absl::Status RunPublish(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::string database, Database());
  ASSIGN_OR_RETURN(const InputFormat format,
                   ParseChoice<InputFormat>("--input", FLAGS_input,
                                            {{"lines", InputFormat::kLines},
                                             {"text", InputFormat::kText},
                                             {"events", InputFormat::kEvents}}));
  outbox::Message defaults = {.key = FLAGS_key};
  if (format != InputFormat::kEvents || WasGiven("topic")) {
    ASSIGN_OR_RETURN(defaults.topic, Topics());
  }
  if (defaults.topic.find_first_of(",*") != std::string::npos) {
    return absl::InvalidArgumentError(
        "--topic: publish takes one topic, and no list or pattern; with --input=events, each line "
        "can name its own");
  }
  if (FLAGS_key.empty() && WasGiven("key")) {
    return absl::InvalidArgumentError("--key is empty; for events in no order, leave it out");
  }
  const absl::Status status = LinePublisher(database, format, std::move(defaults), stop).Run();
  // Exit code 0 means that all of the input is published.
  return absl::IsCancelled(status) ? WithCode(status, absl::StatusCode::kAborted) : status;
}

}  // namespace

Command OutboxPublishCommand() {
  return {.name = "outbox publish",
          .headline = "Publishes each line of standard input as an event.",
          .summary =
              "Publishes each line of standard input as the payload of an event, but for blank "
              "ones. A file is published in one transaction. Lines from a pipe are committed "
              "whenever it pauses, and every second.",
          .example =
              "pgbarge outbox publish --database=postgresql://db/shop --topic=orders <orders.jsonl",
          .flags = {{"database", "URI"},
                    TopicFlag("The events' topic. Letter case counts."),
                    {"key", "TEXT"},
                    {"input", "lines|text|events"}},
          .run = &RunPublish};
}

}  // namespace pgbarge::cli
