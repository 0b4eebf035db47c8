// The changes of a transaction as a consumer's sink is to see them.
#ifndef PGBARGE_LIB_CDC_CONSUME_SHOWN_CHANGES_H_
#define PGBARGE_LIB_CDC_CONSUME_SHOWN_CHANGES_H_

#include <memory>
#include <set>
#include <string>

#include "lib/capture/record.h"
#include "lib/cdc/change.h"

namespace pgbarge::cdc {

struct ChangeRules {
  bool IsRecord(const Change& change) const;
  absl::StatusOr<capture::Record> ParseRecord(const Change& change) const;
  bool IsLeftOut(const Table& table) const;
  // Returns what `record` says of the published tables, and of enums.
  SchemaChange Describe(const capture::Record& record) const;

  std::string slot;
  Oid capture_table = 0;
  bool leaves_out_outbox = false;
  bool has_schema_changes = false;
  std::set<Oid>
      held_back;  // The tables that await their first snapshot, which will have the changes.
  std::set<Oid> published;  // Only with `has_schema_changes`.
};

class ShownChanges : public Changes {
 public:
  // `all` must outlive this object.
  ShownChanges(const Changes& all, std::shared_ptr<const ChangeRules> rules)
      : all_(all), rules_(std::move(rules)) {}
  ShownChanges(std::shared_ptr<const Changes> all, std::shared_ptr<const ChangeRules> rules)
      : all_(*all), owner_(std::move(all)), rules_(std::move(rules)) {}

  absl::Status ForEach(Visitor visit) const override;
  uint64_t byte_size() const override { return all_.byte_size(); }

 private:
  absl::Status VisitRecord(const Change& change, Visitor visit) const;
  absl::Status VisitTruncate(Change change, Visitor visit) const;

  const Changes& all_;
  std::shared_ptr<const Changes> owner_;
  std::shared_ptr<const ChangeRules> rules_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CONSUME_SHOWN_CHANGES_H_
