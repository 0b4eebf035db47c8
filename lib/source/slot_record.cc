#include "lib/source/slot_record.h"

#include "absl/strings/str_format.h"
#include "lib/base/checksum.h"
#include "lib/base/status.h"
#include "lib/source/prerequisites.h"
#include "lib/source/publication_ddl.h"
#include "lib/source/publications.h"
#include "lib/source/slots.h"

namespace pgbarge::source {

std::string SlotRecordName(const std::string& slot) {
  constexpr size_t kMaxName = 63;
  std::string name = "pgbarge_has_read_" + slot;
  if (name.size() <= kMaxName) return name;
  const std::string checksum = ShortChecksum(slot);
  return name.substr(0, kMaxName - checksum.size()) + checksum;
}

std::string ConsumerSlotPrefix(const pg::Connection& source, const std::string& slot) {
  return "pgbarge_stream_" + ShortChecksum(absl::StrCat(source.database(), " ", slot)) + "_";
}

absl::Status RecordSlotUse(pg::Connection& source, const std::string& slot) {
  ASSIGN_OR_RETURN(const auto publications, ListPublications(source));
  for (const auto& [name, publication] : publications) {
    if (publication.comment.slots.contains(slot)) return absl::OkStatus();
  }
  const std::string name = SlotRecordName(slot);
  const PublicationComment comment = {.slots = {slot}};
  if (publications.contains(name)) return CommentOnPublication(source, name, comment);
  ASSIGN_OR_RETURN(const auto record_slot, FindSlot(source, name));
  if (record_slot) return absl::OkStatus();
  ASSIGN_OR_RETURN(const pg::Result obstacles, source.Query(kCreatePublicationSql, {}));
  if (obstacles.empty()) return CreatePublication(source, name, comment).status();
  return Annotate(source.Query("SELECT pg_create_physical_replication_slot($1)", {name}).status(),
                  absl::StrFormat("could not create slot \"%s\", which holds no WAL, and records "
                                  "that pgbarge reads slot \"%s\"",
                                  name, slot));
}

absl::Status RecordStandbySlot(pg::Connection& primary, const std::string& slot) {
  return Annotate(primary
                      .Query(R"(
      SELECT pg_create_physical_replication_slot($1)
      WHERE $1 NOT IN (SELECT slot_name FROM pg_replication_slots))",
                             {slot})
                      .status(),
                  absl::StrFormat("could not create slot \"%s\" on the primary, which holds no "
                                  "WAL, and stands for the standby's",
                                  slot));
}

}  // namespace pgbarge::source
