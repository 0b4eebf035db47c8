#include "lib/sinks/sinks.h"

#include <deque>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "lib/base/byte_size.h"
#include "lib/base/checksum.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/cdc/admin.h"
#include "lib/sinks/destinations/address.h"
#include "lib/sinks/destinations/destination.h"
#include "lib/sinks/json/format.h"
#include "lib/source/findings.h"
#include "lib/source/option_names.h"

namespace pgbarge::sinks {
namespace {

// After a stop request, a transaction is still written to its end if its messages are at most this
// long.
constexpr uint64_t kMaxBytesAfterStop = 16 * kMiB;

// A reader would take an empty identity to mean every row.
absl::Status CheckHasKey(const cdc::Change& change) {
  const bool needs_key =
      change.kind == cdc::Change::Kind::kUpdate || change.kind == cdc::Change::Kind::kDelete;
  if (!needs_key || !change.key().empty() || change.table->columns.empty()) return absl::OkStatus();
  return Refusal(absl::StrFormat("the source sent a change to table \"%s.%s\" without its key",
                                 change.table->schema, change.table->name),
                 "Give the table and its partitions the same primary key. Then run pgbarge drop, "
                 "and start again with --snapshot.");
}

// To the caller of a sink, InvalidArgument would mean that an option is wrong.
absl::Status AsRefusal(const absl::Status& status) {
  return absl::IsInvalidArgument(status) ? WithCode(status, absl::StatusCode::kFailedPrecondition)
                                         : status;
}

class DestinationSink : public cdc::Sink {
 public:
  // Also sets in `consume` what the sink needs.
  static absl::StatusOr<std::unique_ptr<DestinationSink>> Open(const SinkOptions& options,
                                                               cdc::ConsumeOptions& consume,
                                                               const std::stop_token& stop) {
    auto sink = std::make_unique<DestinationSink>(options, stop);
    const uint64_t share = consume.memory_limit / 8;
    ASSIGN_OR_RETURN(sink->destination_,
                     Annotate(OpenDestination({.url = options.to,
                                               .settings = options.to_options,
                                               .default_topic = "{slot}.{schema}.{table}",
                                               .name = consume.slot,
                                               .memory_limit = share,
                                               .rotate_size = options.rotate_size,
                                               .rotate_now = &sink->state_.rotate,
                                               .failures = &sink->state_.failures},
                                              stop),
                              "--to"));
    const Destination::Kind kind = sink->kind_ = sink->destination_->kind();
    if (kind == Destination::Kind::kBroker) {
      RETURN_IF_ERROR(Annotate(CheckTopicTemplate(sink->destination_->topic_template(),
                                                  {"{slot}", "{database}", "{schema}", "{table}"}),
                               "--to"));
    }
    const bool is_debezium = options.format ? options.format == FormatName::kDebezium
                                            : kind == Destination::Kind::kBroker;
    ASSIGN_OR_RETURN(sink->format_,
                     (is_debezium ? MakeDebezium : MakeWal2Json)(options.format_options));
    RETURN_IF_ERROR(sink->format_->Start({.destination = kind}));
    if (kind != Destination::Kind::kFile && consume.memory_limit - share >= kMiB)
      consume.memory_limit -= share;
    consume.binary = false;
    consume.split_snapshot = true;
    consume.change_lsns = sink->format_->needs_change_lsns();
    consume.schema_changes = options.schema_changes.value_or(is_debezium);
    return sink;
  }

  DestinationSink(const SinkOptions& options, std::stop_token stop)
      : state_(options.state != nullptr ? *options.state : own_state_), stop_(std::move(stop)) {}

  absl::Status Probe() { return destination_->Probe(); }

  // Only at the first start can an outage not be told from a wrong address.
  absl::Status OnSource(const cdc::SourceInfo& source) override {
    source_ = source;
    id_prefix_ = absl::StrCat(source.slot, "-", ShortChecksum(source.system_id), "-");
    if (source.is_first_start || kind_ == Destination::Kind::kFile) {
      RETURN_IF_ERROR(Probe());
    }
    return format_->Start(
        {.source = source, .destination = kind_, .tombstones = destination_->wants_tombstones()});
  }

  absl::Status Write(const cdc::Transaction& transaction) override {
    bytes_ = 0;
    ordinals_ = {};
    labelled_ = nullptr;
    if (kind_ != Destination::Kind::kFile) lsn_ = transaction.commit_lsn.ToString();
    const auto emit_boundary = [&](Message& message) {
      if (kind_ != Destination::Kind::kFile) label_ = "the transaction at LSN " + lsn_;
      labelled_ = nullptr;
      return Send(message);
    };
    absl::Status status = format_->Begin(transaction, emit_boundary);
    if (status.ok())
      status =
          transaction.changes->ForEach([&](const cdc::Change& change) { return Visit(change); });
    if (status.ok()) status = format_->Commit(emit_boundary);
    if (status.ok()) status = destination_->AllowRotation();
    return AsRefusal(status);
  }

  absl::Status AbandonRows() override {
    return format_->Abandon([&](Message& message) { return Send(message); });
  }

  absl::StatusOr<Lsn> Flush(Lsn position) override {
    if (marks_.empty() || marks_.back().messages != sent_) marks_.push_back({sent_});
    marks_.back().position = position;
    const absl::StatusOr<uint64_t> acknowledged = destination_->Flush(absl::ZeroDuration());
    RETURN_IF_ERROR(AsRefusal(acknowledged.status()));
    for (; !marks_.empty() && marks_.front().messages <= *acknowledged; marks_.pop_front())
      durable_ = marks_.front().position;
    state_.acknowledged = *acknowledged;
    return durable_;
  }

 private:
  struct Mark {
    uint64_t messages = 0;
    Lsn position;
  };

  absl::Status Visit(const cdc::Change& change) {
    if (bytes_ > kMaxBytesAfterStop) {
      RETURN_IF_ERROR(CheckStop(stop_));
    }
    RETURN_IF_ERROR(CheckHasKey(change));
    if (change.truncated.empty()) return Append(change);
    cdc::Change one = change;
    for (const cdc::Table* table : change.truncated) {
      one.table = table;
      RETURN_IF_ERROR(Append(one));
    }
    return absl::OkStatus();
  }

  // Rows, messages and schema changes are numbered apart, and before the format leaves any out. So
  // an ID stays the same if the next run has other options.
  absl::Status Append(const cdc::Change& change) {
    state_.changes.store(++changes_, std::memory_order_relaxed);
    const size_t series = change.table != nullptr                      ? 0
                          : change.kind == cdc::Change::Kind::kMessage ? 1
                                                                       : 2;
    const uint64_t ordinal = ++ordinals_[series];
    int count = 0;
    return format_->Append(change, [&](Message& message) {
      if (kind_ == Destination::Kind::kFile) return Send(message);
      if (change.table == nullptr || change.table != labelled_) Address(change);
      id_.assign(id_prefix_);
      absl::StrAppend(&id_, lsn_, std::array{"-", "-m", "-s"}[series], ordinal);
      if (count++ > 0) absl::StrAppend(&id_, ".", count);
      message.id = id_;
      message.topic = topic_;
      return Send(message);
    });
  }

  // Sets the label and the topic for the messages of `change`.
  void Address(const cdc::Change& change) {
    const cdc::Table* const table = labelled_ = change.table;
    const bool is_message = change.kind == cdc::Change::Kind::kMessage;
    label_.clear();
    table != nullptr
        ? absl::StrAppend(&label_, "table \"", table->schema, ".", table->name, "\" at LSN ", lsn_)
        : absl::StrAppend(&label_, is_message ? "a logical message" : "a schema change", " at LSN ",
                          lsn_);
    if (kind_ != Destination::Kind::kBroker) return;
    std::string& topic = table != nullptr ? topics_[table] : other_topics_[is_message ? 1 : 0];
    if (topic.empty()) {
      topic = absl::StrReplaceAll(
          destination_->topic_template(),
          {{"{slot}", source_.slot},
           {"{database}", EscapeTopicPart(source_.database)},
           {"{schema}", table != nullptr ? EscapeTopicPart(table->schema) : "pgbarge"},
           {"{table}", table != nullptr ? EscapeTopicPart(table->name)
                       : is_message     ? "messages"
                                        : "schema_changes"}});
    }
    topic_ = topic;
  }

  absl::Status Send(Message& message) {
    message.label = label_;
    bytes_ += message.value.size();
    state_.sent.store(++sent_, std::memory_order_relaxed);
    return destination_->Send(message);
  }

  SinkState own_state_;
  SinkState& state_;
  const std::stop_token stop_;
  std::unique_ptr<Destination> destination_;
  Destination::Kind kind_ = Destination::Kind::kFile;
  std::unique_ptr<Format> format_;
  cdc::SourceInfo source_;
  std::string id_prefix_;
  absl::flat_hash_map<const cdc::Table*, std::string> topics_;
  std::array<std::string, 2> other_topics_;

  // These are about the transaction that is being written.
  std::string lsn_;
  uint64_t bytes_ = 0;
  std::array<uint64_t, 3> ordinals_ = {};
  const cdc::Table* labelled_ = nullptr;
  std::string label_;
  std::string topic_;
  std::string id_;

  uint64_t changes_ = 0;
  uint64_t sent_ = 0;
  std::deque<Mark> marks_;  // The count of messages at each flushed LSN that is not durable yet.
  Lsn durable_;
};

}  // namespace

absl::Status StreamTo(cdc::ConsumeOptions consume, const SinkOptions& sink,
                      const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const auto opened, source::InTermsOf(consume, [&] {
                     return DestinationSink::Open(sink, consume, stop);
                   }));
  return cdc::Consume(consume, *opened, stop);
}

absl::StatusOr<std::vector<source::Finding>> Check(cdc::ConsumeOptions consume,
                                                   const SinkOptions& sink,
                                                   const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const auto opened, source::InTermsOf(consume, [&] {
                     return DestinationSink::Open(sink, consume, stop);
                   }));
  source::Findings findings;
  findings.Block("unreachable", "destination", opened->Probe());
  ASSIGN_OR_RETURN(const std::vector<source::Finding> of_source, cdc::Check(consume, stop));
  for (const source::Finding& finding : of_source) findings.Add(finding);
  return findings.Sorted();
}

}  // namespace pgbarge::sinks
