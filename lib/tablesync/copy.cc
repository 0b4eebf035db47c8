#include "lib/tablesync/copy.h"

#include <atomic>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/collect.h"
#include "lib/base/parallel.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/catalog/table_signature.h"
#include "lib/pg/error.h"
#include "lib/pg/origin.h"
#include "lib/pg/quote.h"
#include "lib/source/snapshot.h"
#include "lib/tablesync/copy_plan.h"
#include "lib/tablesync/load.h"
#include "lib/tablesync/replace.h"

namespace pgbarge::tablesync {
namespace {

constexpr size_t kBufferBytes = 128 * kKiB;
// Below this, the TRUNCATE that FREEZE needs costs more than it saves VACUUM.
constexpr uint64_t kMinFrozenTableBytes = kMiB;

// Begins a transaction, and refuses if the table has a row that none of the transactions in the
// array `ours` has written. Freezing a row leaves its xmin readable.
absl::Status BeginWriting(pg::Connection& target, const CopyPlan& plan, bool locks,
                          const std::string& ours = "{}") {
  RETURN_IF_ERROR(target.Run(locks ? "BEGIN; LOCK " + plan.target.OnlySql() : "BEGIN"));
  ASSIGN_OR_RETURN(
      const bool has_others,
      HasRows(target, plan.target,
              absl::StrFormat("SELECT FROM (SELECT xmin FROM %s) t "
                              "WHERE NOT xmin OPERATOR(pg_catalog.=) ANY (%s::pg_catalog.xid[])",
                              plan.TargetRowsSql(), pg::QuoteLiteral(ours))));
  return has_others ? HoldsRows(plan.target.name) : absl::OkStatus();
}

absl::Status DeleteParts(pg::Connection& target, const CopyPlan& plan, const state::CopySql& sql) {
  ASSIGN_OR_RETURN(const pg::Result parts, target.Execute(sql.SelectParts()));
  RETURN_IF_ERROR(BeginWriting(target, plan, /*locks=*/true, parts.front().Text(0)));
  const std::string removal =
      (plan.may_truncate ? "TRUNCATE " : "DELETE FROM ") + plan.TargetRowsSql();
  return target.Run(
      absl::StrCat(plan.runs_as_owner ? catalog::AsOwnerSql(plan.target, removal) : removal + ";",
                   sql.ForgetParts(), "COMMIT"));
}

// What becomes of a table once it is loaded, or if the target rejects its values.
enum class Ending {
  kCopied,
  kCopiedOrPostponed,  // A schema change that has yet to be applied may explain a rejection.
  kLoaded,
};

// One pass over the pending tables, in one snapshot.
class SnapshotPass {
 public:
  SnapshotPass(const CopyContext& context, const source::Snapshot& snapshot,
               const std::vector<CopyPlan>& plans, Ending ending)
      : context_(context),
        snapshot_(snapshot),
        plans_(plans),
        ending_(ending),
        parts_done_(plans.size()),
        is_rejected_(plans.size()) {}

  // An extension's tables go first: PostGIS, for one, looks in its own to read a value.
  absl::Status Run() {
    for (const bool of_extension : {true, false}) {
      parts_.clear();
      next_ = 0;
      for (size_t table = 0; table < plans_.size(); ++table) {
        if (plans_[table].is_of_extension != of_extension) continue;
        for (size_t part = 0; part < plans_[table].parts; ++part) parts_.emplace_back(table, part);
      }
      RETURN_IF_ERROR(RunOnConnections(
          std::min(context_.connections, parts_.size()), context_.source.stop,
          [this](const std::stop_token& stop) { return Connect(stop); },
          [this](Ends& ends) { return Work(ends.source, ends.target); }));
    }
    return absl::OkStatus();
  }

  bool is_done(size_t table) const { return parts_done_[table] == plans_[table].parts; }
  bool is_rejected(size_t table) const { return is_rejected_[table]; }

 private:
  struct Ends {
    pg::Connection source;
    pg::Connection target;
  };

  absl::StatusOr<Ends> Connect(const std::stop_token& stop) const {
    ASSIGN_OR_RETURN(pg::Connection source,
                     Annotate(pg::Connection::Open(snapshot_.access.connect, stop),
                              "could not connect to the source"));
    // Rows keep their order, and a part reads only its own pages.
    RETURN_IF_ERROR(source.Run(R"(
        SET synchronize_seqscans = off; SET max_parallel_workers_per_gather = 0;
        SET enable_seqscan = off; SET enable_indexscan = off; SET enable_bitmapscan = off;
        SET enable_indexonlyscan = off)"));
    ASSIGN_OR_RETURN(pg::Connection target, context_.ConnectToTarget(stop));
    // Origins are scarce, and a copy has many sessions.
    ASSIGN_OR_RETURN(const pg::Result publications, target.Query("SELECT FROM pg_publication", {}));
    if (!publications.empty()) {
      RETURN_IF_ERROR(pg::UseOrigin(target));
    }
    return Ends{std::move(source), std::move(target)};
  }

  absl::Status Work(pg::Connection& source, pg::Connection& target) {
    for (size_t i = next_++; i < parts_.size(); i = next_++) {
      const auto [table, part] = parts_[i];
      absl::Status status = CopyPart(source, target, plans_[table], table, part);
      if (plans_[table].binary && pg::MayRefuseBinary(status)) {
        LOG(INFO) << "copying table " << plans_[table].source.name.ToString()
                  << " as text: " << FirstLine(status);
        RETURN_IF_ERROR(source.Run("ROLLBACK"));
        RETURN_IF_ERROR(target.Run("ROLLBACK"));
        CopyPlan in_text = plans_[table];
        in_text.binary = false;
        status = CopyPart(source, target, in_text, table, part);
      }
      if (status.ok()) continue;
      if (ending_ == Ending::kCopiedOrPostponed && pg::IsAboutAValue(status)) {
        is_rejected_[table] = true;
        RETURN_IF_ERROR(source.Run("ROLLBACK"));
        RETURN_IF_ERROR(target.Run("ROLLBACK"));
        continue;
      }
      status = Annotate(status, "could not copy table " + plans_[table].source.name.ToString());
      if (!pg::IsAboutAValue(status)) return status;
      return WithHint(
          status,
          "If the source's types or constraints have changed, repeat that DDL on the target.");
    }
    return absl::OkStatus();
  }

  absl::Status CopyPart(pg::Connection& source, pg::Connection& target, const CopyPlan& plan,
                        size_t table, size_t part) {
    const state::CopySql sql(context_.slot, plan.source.oid);
    const bool is_whole = plan.parts == 1;
    const bool freezes = is_whole && plan.may_truncate && !plan.replaces && !plan.runs_as_owner &&
                         plan.counts.size >= kMinFrozenTableBytes;
    // The target goes first, so that no lock is held on the source while waiting for one there.
    RETURN_IF_ERROR(is_whole && !plan.replaces ? BeginWriting(target, plan, freezes)
                                               : target.Run("BEGIN"));
    UncheckedConstraints unchecked;
    if (plan.replaces) {
      ASSIGN_OR_RETURN(unchecked, FindUncheckedConstraints(target, plan.target));
      RETURN_IF_ERROR(
          target.Run(unchecked.drop_sql +
                     WithTableRights(plan.target, "DELETE FROM " + plan.TargetRowsSql())));
    }
    if (absl::Status begun =
            source::BeginReading(source, snapshot_.access.id, plan.source, plan.access());
        !begun.ok()) {
      RETURN_IF_ERROR(target.Run("ROLLBACK"));
      if (!absl::IsAborted(begun)) return begun;
      // DDL has overtaken the snapshot. The table stays pending, so the next round copies it.
      LOG(INFO) << begun.message() << ", and gets a new one";
      return absl::OkStatus();
    }
    UpdateProgress(plan, [](CopyProgress::Table& copy_progress) { copy_progress.is_begun = true; });
    TableLoader loader(target, plan);
    RETURN_IF_ERROR(loader.Start(freezes));
    state::CopyCounts sent;
    absl::Status status = TransferRows(source, loader, plan, part, sent);
    // If the source refuses a binary value, the target's COPY is ended too, so that text can
    // follow.
    if (!status.ok() && !(plan.binary && pg::MayRefuseBinary(status))) return status;
    RETURN_IF_ERROR(source.Run("ROLLBACK"));
    const absl::StatusOr<uint64_t> rows = loader.Finish();
    status.Update(rows.status());
    if (!status.ok()) {
      UpdateProgress(plan, [&](CopyProgress::Table& copy_progress) {
        copy_progress.counts.bytes -= sent.bytes;
        copy_progress.counts.rows -= sent.rows;
      });
      return status;
    }
    if (freezes) {
      RETURN_IF_ERROR(state::RecordTargetStorage(target, context_.slot, {plan.target.oid}));
    }
    const std::string finish =
        ending_ == Ending::kLoaded ? sql.Loaded() : sql.Finish(snapshot_.position);
    RETURN_IF_ERROR(target.Run(absl::StrCat(unchecked.restore_sql, sql.AddPart(*rows, sent.bytes),
                                            is_whole ? finish : "", "COMMIT")));
    if (++parts_done_[table] < plan.parts) return absl::OkStatus();
    UpdateProgress(plan, [](CopyProgress::Table& copy_progress) { copy_progress.is_done = true; });
    return is_whole ? absl::OkStatus() : target.Run(finish);
  }

  // Adds what it passes on to `sent`, and to the meter.
  absl::Status TransferRows(pg::Connection& source, TableLoader& loader, const CopyPlan& plan,
                            size_t part, state::CopyCounts& sent) {
    std::string buffer;
    // Each row is a message, and so is the end of the binary format.
    int64_t rows = plan.binary ? -1 : 0;
    const auto send = [&](absl::string_view bytes) {
      RETURN_IF_ERROR(loader.Put(bytes));
      sent.bytes += bytes.size();
      sent.rows += rows;
      UpdateProgress(plan, [&](CopyProgress::Table& copy_progress) {
        copy_progress.counts.bytes += bytes.size();
        copy_progress.counts.rows += std::exchange(rows, 0);
      });
      buffer.clear();
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(source.CopyOut(plan.ReadSql(part), [&](absl::string_view row) {
      ++rows;
      if (buffer.size() + row.size() > kBufferBytes) {
        RETURN_IF_ERROR(send(buffer));
      }
      if (row.size() > kBufferBytes) return send(row);
      buffer.append(row.data(), row.size());
      return absl::OkStatus();
    }));
    return send(buffer);
  }

  template <typename Function>
  void UpdateProgress(const CopyPlan& plan, Function change) {
    context_.copy_progress->With(
        [&](CopyProgress::Totals& totals) { change(totals.tables[plan.source.oid]); });
  }

  const CopyContext& context_;
  const source::Snapshot& snapshot_;
  const std::vector<CopyPlan>& plans_;
  Ending ending_;
  std::vector<std::pair<size_t, size_t>> parts_;  // A plan's index, and a part of that table.
  std::atomic<size_t> next_ = 0;
  std::vector<std::atomic<size_t>> parts_done_;
  std::vector<std::atomic<bool>> is_rejected_;
};

// A table that is to get new rows needs the slower way only if it has something in the way of them.
absl::Status PlanReplacement(const CopyContext& context, const CopyOptions& options,
                             pg::Connection& target, CopyPlan& plan) {
  ASSIGN_OR_RETURN(const bool has_rows, HasAnyRow(target, plan.target, plan.own_rows));
  ASSIGN_OR_RETURN(const UncheckedConstraints unchecked,
                   FindUncheckedConstraints(target, plan.target));
  if (has_rows) {
    RETURN_IF_ERROR(CheckMayReplace(target, context.slot, plan.target, plan.sent_columns,
                                    context.mapping.SharesOf(plan.source.name),
                                    options.has_all_actions));
  }
  plan.replaces = has_rows || !unchecked.drop_sql.empty();
  if (plan.replaces) plan.parts = 1;
  return target.Run(state::CopySql(context.slot, plan.source.oid).ForgetParts());
}

// A table is found on the target by its present name on the source. Until the target has followed a
// rename, that is another table's.
absl::Status CheckSameTarget(pg::Connection& target, const state::TableRecord& known,
                             const CopyPlan& plan) {
  if (known.name == plan.source.name || known.target_oid == plan.target.oid)
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const pg::Result former, target.Query("SELECT FROM pg_class WHERE oid = $1",
                                                         {absl::StrCat(known.target_oid)}));
  if (former.empty()) return absl::OkStatus();
  return Refusal(
      absl::StrFormat(
          "table %s is now called %s on the source, which is another table on the target",
          known.name.ToString(), plan.source.name.ToString()),
      "Repeat the source's renames on the target.");
}

// Records what is about to be copied, and makes room for it. `storage` has the tables' signatures.
absl::Status Prepare(const CopyContext& context, const CopyOptions& options, pg::Connection& target,
                     std::vector<CopyPlan>& plans, const state::Tables& pending,
                     std::map<Oid, std::string> storage) {
  state::Tables begun;
  for (CopyPlan& plan : plans) {
    const Oid oid = plan.source.oid;
    const state::TableRecord& known = pending.at(oid);
    RETURN_IF_ERROR(CheckSameTarget(target, known, plan));
    // The target has yet to follow such DDL, which would then change the rows once more.
    const bool keeps_signature =
        catalog::HasMoved(known.storage, storage[oid]) ||
        (!known.replaces && catalog::WasAltered(known.storage, storage[oid]));
    begun[oid] = {.name = plan.source.name,
                  .storage = keeps_signature ? known.storage : storage[oid],
                  .counts = plan.counts};
    context.copy_progress->With([&](CopyProgress::Totals& totals) {
      totals.tables[oid] = {.name = totals.tables[oid].name, .counts = plan.counts};
    });
    if (known.replaces) {
      RETURN_IF_ERROR(PlanReplacement(context, options, target, plan));
    } else if (known.has_parts) {
      RETURN_IF_ERROR(DeleteParts(target, plan, state::CopySql(context.slot, oid)));
    } else if (plan.parts > 1) {
      RETURN_IF_ERROR(BeginWriting(target, plan, /*locks=*/false));
      RETURN_IF_ERROR(target.Run("COMMIT"));
    }
  }
  RETURN_IF_ERROR(state::RecordCopyBegun(target, context.slot, begun, context.mapping));
  return state::RecordTargetStorage(
      target, context.slot, Collect(plans, [](const CopyPlan& plan) { return plan.target.oid; }));
}

struct PassResult {
  std::set<Oid> done;
  std::set<Oid> postponed;
};

absl::StatusOr<PassResult> CopyInOneSnapshot(const CopyContext& context, const CopyOptions& options,
                                             pg::Connection& target, source::Snapshot& snapshot,
                                             const state::Tables& pending, Ending ending) {
  ASSIGN_OR_RETURN(std::vector<source::PublishedTable> tables,
                   source::ListPublishedTables(snapshot.holder, options.publication));
  std::erase_if(tables, [&](const auto& table) { return !pending.contains(table.oid); });
  ASSIGN_OR_RETURN(
      auto storage,
      catalog::ReadSignatures(snapshot.holder, Collect(tables, &source::PublishedTable::oid)));
  PassResult result;
  state::Tables gone = pending;
  for (const source::PublishedTable& table : tables) {
    const state::TableRecord known = gone.extract(table.oid).mapped();
    if (ending == Ending::kCopiedOrPostponed &&
        (known.name != table.name || catalog::HasChangedShape(known.storage, storage[table.oid]) ||
         catalog::HasMoved(known.storage, storage[table.oid]))) {
      result.postponed.insert(table.oid);
    }
  }
  std::erase_if(tables, [&](const auto& table) { return result.postponed.contains(table.oid); });
  for (const auto& [oid, table] : gone) {
    LOG(WARNING) << "table " << table.name.ToString()
                 << " is not copied, as it was dropped or is no longer published";
    RETURN_IF_ERROR(target.Run(state::CopySql(context.slot, oid).Finish(snapshot.position)));
    context.copy_progress->With(
        [dropped = oid](CopyProgress::Totals& totals) { totals.tables.erase(dropped); });
  }
  ASSIGN_OR_RETURN(std::vector<CopyPlan> plans,
                   PlanCopies(snapshot.holder, target, tables, context.mapping, options.split_size,
                              context.connections));
  RETURN_IF_ERROR(Prepare(context, options, target, plans, pending, std::move(storage)));
  SnapshotPass pass(context, snapshot, plans, ending);
  RETURN_IF_ERROR(pass.Run());
  for (size_t i = 0; i < plans.size(); ++i) {
    if (pass.is_done(i)) result.done.insert(plans[i].source.oid);
    if (pass.is_rejected(i)) result.postponed.insert(plans[i].source.oid);
  }
  return result;
}

}  // namespace

absl::Status HoldsRows(const catalog::TableName& table) {
  return Refusal(
      absl::StrFormat("table %s on the target holds rows that pgbarge did not copy, and a copy "
                      "never overwrites those",
                      table.ToString()),
      absl::StrFormat("Check --target. If the rows can go, run there: TRUNCATE %s; If the target "
                      "has the source's rows already, make the first start with --copy-data=false. "
                      "If they are another source's, give each source a --shared-by.",
                      table.Quoted()));
}

absl::Status CopyTables(const CopyContext& context, const CopyOptions& options) {
  ASSIGN_OR_RETURN(pg::Connection target, context.ConnectToTarget(context.target.stop));
  std::set<Oid> postponed;
  while (true) {
    ASSIGN_OR_RETURN(state::Tables pending, state::ListTables(target, context.slot));
    std::erase_if(pending, [&](const auto& entry) {
      return !entry.second.pending || postponed.contains(entry.first);
    });
    if (pending.empty()) return absl::OkStatus();
    LOG(INFO) << "copying " << pending.size()
              << " table(s) from a snapshot, which waits for the source's open transactions";
    ASSIGN_OR_RETURN(source::Snapshot snapshot,
                     source::TakeSnapshotWithPosition(context.source, context.source.stop));
    ASSIGN_OR_RETURN(
        PassResult result,
        CopyInOneSnapshot(context, options, target, snapshot, pending,
                          options.is_captured ? Ending::kCopiedOrPostponed : Ending::kCopied));
    postponed.merge(result.postponed);
  }
}

absl::StatusOr<std::set<Oid>> LoadTables(const CopyContext& context, const CopyOptions& options,
                                         source::Snapshot& snapshot, const std::set<Oid>& tables) {
  ASSIGN_OR_RETURN(pg::Connection target, context.ConnectToTarget(context.target.stop));
  ASSIGN_OR_RETURN(state::Tables pending, state::ListTables(target, context.slot));
  std::erase_if(pending, [&](const auto& entry) {
    return !entry.second.pending || !tables.contains(entry.first);
  });
  ASSIGN_OR_RETURN(PassResult result,
                   CopyInOneSnapshot(context, options, target, snapshot, pending, Ending::kLoaded));
  return std::move(result.done);
}

}  // namespace pgbarge::tablesync
