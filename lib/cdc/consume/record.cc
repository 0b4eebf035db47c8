#include "lib/cdc/consume/record.h"

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/base/status.h"
#include "lib/source/prerequisites.h"
#include "lib/source/publication_ddl.h"
#include "lib/source/slot_record.h"

namespace pgbarge::cdc {
namespace {

constexpr const char* kCommentSql =
    "(SELECT obj_description(oid, 'pg_publication') FROM pg_publication WHERE pubname = $1)";

// The part of a physical slot's name that follows its prefix. A horizon counts only once all rows
// are sent that were found missing before it.
std::string MarkerText(const ConsumerState& state, bool has_slot) {
  const bool owes_snapshot =
      state.owes_snapshot || absl::c_any_of(state.pending, [](const auto& entry) {
        return entry.second == Sync::kSnapshot;
      });
  uint32_t xmin = 0;
  std::ignore = absl::SimpleAtoi(state.publication_xmin, &xmin);
  return absl::StrFormat("%x_%x_%x_%c%c", state.horizon, state.publication_oid, xmin,
                         has_slot ? 'y' : 'n', owes_snapshot ? 'y' : 'n');
}

void ParseMarker(absl::string_view text, const Publications& publications, Record& record) {
  std::vector<std::string> fields = absl::StrSplit(text, '_');
  fields.resize(4);
  const auto number = [&](size_t field) {
    return std::strtoull(fields[field].c_str(), nullptr, 16);
  };
  record.state = {.publication_oid = static_cast<Oid>(number(1)),
                  .publication_xmin = absl::StrCat(number(2)),
                  .owes_snapshot = fields[3].ends_with('y'),
                  .horizon = number(0)};
  record.has_slot = fields[3].starts_with('y');
  for (const auto& [name, publication] : publications) {
    if (publication.oid == record.state.publication_oid) record.state.publication = name;
  }
}

void AddRequests(const std::set<std::string>& requests, ConsumerState& state) {
  for (const std::string& word : requests) {
    if (Oid oid = 0; absl::SimpleAtoi(word, &oid)) state.pending.emplace(oid, Sync::kAgain);
  }
}

}  // namespace

absl::StatusOr<Record> Record::Find(pg::Connection& source, const std::string& slot,
                                    const Publications& publications) {
  const std::string prefix = source::ConsumerSlotPrefix(source, slot);
  ASSIGN_OR_RETURN(const auto results,
                   source.QueryAll({{source::kCreatePublicationSql},
                                    {"SELECT slot_name FROM pg_replication_slots WHERE "
                                     "starts_with(slot_name, $1) ORDER BY 1",
                                     {prefix}}}));
  Record record;
  record.slot_ = slot;
  record.may_create_publication_ = results[0].empty();
  if (!results[1].empty()) {
    record.marker_ = results[1].front().Text(0);
    ParseMarker(record.marker_.substr(prefix.size()), publications, record);
  }
  const auto found = publications.find(source::SlotRecordName(slot));
  if (found == publications.end() || !found->second.comment.consumers.contains(slot) ||
      source.is_standby())
    return record;
  const source::PublicationComment& comment = found->second.comment;
  ASSIGN_OR_RETURN(
      record.state,
      Annotate(ConsumerState::Parse(comment.state),
               absl::StrFormat(
                   "cannot read the state of slot \"%s\" in the comment of publication \"%s\"",
                   slot, found->first)));
  AddRequests(comment.requests, record.state);
  record.has_publication_ = record.has_tables = true;
  record.has_slot = !comment.starting.contains(slot);
  return record;
}

// The advisory lock keeps a request from being overwritten.
absl::Status Record::Edit(pg::Connection& source,
                          absl::FunctionRef<void(source::PublicationComment&)> edit) const {
  const std::string name = source::SlotRecordName(slot_);
  return source::RunDdl(source, absl::StrFormat("keep the state of slot \"%s\"", slot_), [&] {
    ASSIGN_OR_RETURN(const auto results,
                     source.QueryAll({{"SELECT pg_advisory_xact_lock(6105, hashtext($1))", {name}},
                                      {absl::StrCat("SELECT ", kCommentSql), {name}}}));
    auto comment = source::PublicationComment::Parse(results[1].front().Text(0));
    edit(comment);
    return source.Run(source::CommentSql(name, comment));
  });
}

absl::Status Record::Save(pg::Connection& source) {
  if (!can_keep_all()) {
    const bool may_advance = state.pending.empty() || marker_.empty() || state.owes_snapshot;
    return may_advance ? ReplaceMarker(source, source::ConsumerSlotPrefix(source, slot_) +
                                                   MarkerText(state, has_slot))
                       : absl::OkStatus();
  }
  const auto fill = [&](source::PublicationComment& comment) {
    AddRequests(std::exchange(comment.requests, {}), state);
    comment.slots = comment.consumers = {slot_};
    comment.starting = has_slot ? std::set<std::string>() : comment.slots;
    comment.state = state.ToString();
  };
  if (has_publication_) return Edit(source, fill);
  source::PublicationComment comment;
  fill(comment);
  RETURN_IF_ERROR(
      source::CreatePublication(source, source::SlotRecordName(slot_), comment).status());
  has_publication_ = true;
  return ReplaceMarker(source, "");
}

// The new slot is created first, so that a crash leaves at least one.
absl::Status Record::ReplaceMarker(pg::Connection& source, const std::string& name) {
  if (name == marker_) return absl::OkStatus();
  RETURN_IF_ERROR(Annotate(
      source
          .QueryAll({{R"(SELECT pg_create_physical_replication_slot($1::name)
          WHERE $1 <> '' AND $1 NOT IN (SELECT slot_name FROM pg_replication_slots))",
                      {name}},
                     {R"(SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
          WHERE starts_with(slot_name, $2) AND slot_name <> $1)",
                      {name, source::ConsumerSlotPrefix(source, slot_)}}})
          .status(),
      absl::StrFormat(
          "could not create slot \"%s\", which holds no WAL, and keeps the state of slot \"%s\"",
          name, slot_)));
  marker_ = name;
  return absl::OkStatus();
}

absl::StatusOr<bool> Record::HasRequests(pg::Connection& source) const {
  if (!has_publication_) return false;
  ASSIGN_OR_RETURN(const pg::Result result, source.Query(absl::StrCat("SELECT strpos(", kCommentSql,
                                                                      ", '. Requests: ') > 0"),
                                                         {source::SlotRecordName(slot_)}));
  return result.front().Bool(0);
}

absl::Status Record::Request(pg::Connection& source, const std::set<Oid>& tables) const {
  if (!has_publication_) {
    return Refusal(
        absl::StrFormat("slot \"%s\" has no publication in which to leave a request", slot_),
        "Grant its role CREATE on the database, which must not be a standby, and start it once "
        "more.");
  }
  return Edit(source, [&](source::PublicationComment& comment) {
    for (const Oid oid : tables) comment.requests.insert(absl::StrCat(oid));
  });
}

}  // namespace pgbarge::cdc
