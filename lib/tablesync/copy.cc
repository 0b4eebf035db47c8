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
#include "lib/pg/quote.h"
#include "lib/source/snapshot.h"
#include "lib/tablesync/copy_plan.h"
#include "lib/tablesync/load.h"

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

// The classes "data exception" and "integrity constraint violation".
bool IsAboutAValue(const absl::Status& error) {
  const std::string state = pg::SqlState(error);
  return absl::StartsWith(state, "22") || absl::StartsWith(state, "23");
}

// One pass over the pending tables, in one snapshot.
class SnapshotPass {
 public:
  SnapshotPass(const CopyContext& context, const source::Snapshot& snapshot,
               const std::vector<CopyPlan>& plans)
      : context_(context), snapshot_(snapshot), plans_(plans), parts_done_(plans.size()) {
    for (size_t table = 0; table < plans.size(); ++table) {
      for (size_t part = 0; part < plans[table].parts; ++part) parts_.emplace_back(table, part);
    }
  }

  absl::Status Run() {
    return RunInParallel(std::min(context_.connections, parts_.size()), context_.source.stop,
                         [this](const std::stop_token& stop) { return Work(stop); });
  }

 private:
  absl::Status Work(const std::stop_token& stop) {
    ASSIGN_OR_RETURN(pg::Connection source,
                     Annotate(pg::Connection::Open(snapshot_.access.connect, stop),
                              "could not connect to the source"));
    // Rows keep their order, and a part reads only its own pages.
    RETURN_IF_ERROR(source.Run(R"(
        SET synchronize_seqscans = off; SET max_parallel_workers_per_gather = 0;
        SET enable_seqscan = off; SET enable_indexscan = off; SET enable_bitmapscan = off;
        SET enable_indexonlyscan = off)"));
    ASSIGN_OR_RETURN(pg::Connection target, context_.ConnectToTarget(stop));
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
      status = Annotate(status, "could not copy table " + plans_[table].source.name.ToString());
      if (!IsAboutAValue(status)) return status;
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
    const bool freezes = is_whole && plan.may_truncate && !plan.runs_as_owner &&
                         plan.counts.size >= kMinFrozenTableBytes;
    // The target goes first, so that no lock is held on the source while waiting for one there.
    RETURN_IF_ERROR(is_whole ? BeginWriting(target, plan, freezes) : target.Run("BEGIN"));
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
    const std::string finish = sql.Finish(snapshot_.position);
    RETURN_IF_ERROR(
        target.Run(absl::StrCat(sql.AddPart(*rows, sent.bytes), is_whole ? finish : "", "COMMIT")));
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
  std::vector<std::pair<size_t, size_t>> parts_;  // A plan's index, and a part of that table.
  std::atomic<size_t> next_ = 0;
  std::vector<std::atomic<size_t>> parts_done_;
};

// Records what is about to be copied, and makes room for it.
absl::Status Prepare(const CopyContext& context, pg::Connection& source, pg::Connection& target,
                     const std::vector<CopyPlan>& plans, const state::Tables& pending) {
  const auto oids = Collect(plans, [](const CopyPlan& plan) { return plan.source.oid; });
  ASSIGN_OR_RETURN(auto storage, catalog::ReadSignatures(source, oids));
  state::Tables begun;

  for (const CopyPlan& plan : plans) {
    const Oid oid = plan.source.oid;

    // The target has yet to follow that ALTER TABLE, which would then change the rows once more.
    const std::string& planned = pending.at(oid).storage;
    begun[oid] = {.name = plan.source.name,
                  .storage = catalog::WasAltered(planned, storage[oid]) ? planned : storage[oid],
                  .counts = plan.counts};
    context.copy_progress->With([&](CopyProgress::Totals& totals) {
      totals.tables[oid] = {.name = totals.tables[oid].name, .counts = plan.counts};
    });
    if (pending.at(oid).has_parts) {
      RETURN_IF_ERROR(DeleteParts(target, plan, state::CopySql(context.slot, oid)));
    } else if (plan.parts > 1) {
      RETURN_IF_ERROR(BeginWriting(target, plan, /*locks=*/false));
      RETURN_IF_ERROR(target.Run("COMMIT"));
    }
  }
  RETURN_IF_ERROR(state::RecordCopyBegun(target, context.slot, begun));
  return state::RecordTargetStorage(
      target, context.slot, Collect(plans, [](const CopyPlan& plan) { return plan.target.oid; }));
}

absl::Status CopyInOneSnapshot(const CopyContext& context, pg::Connection& target,
                               const std::string& publication, uint64_t split_size,
                               const state::Tables& pending) {
  LOG(INFO) << "copying " << pending.size()
            << " table(s) from a snapshot, which waits for the source's open transactions";
  ASSIGN_OR_RETURN(source::Snapshot snapshot,
                   source::TakeSnapshotWithPosition(context.source, context.source.stop));
  ASSIGN_OR_RETURN(std::vector<source::PublishedTable> tables,
                   source::ListPublishedTables(snapshot.holder, publication));
  std::erase_if(tables, [&](const auto& table) { return !pending.contains(table.oid); });
  state::Tables gone = pending;
  for (const source::PublishedTable& table : tables) gone.erase(table.oid);
  for (const auto& [oid, table] : gone) {
    LOG(WARNING) << "table " << table.name.ToString()
                 << " is not copied, as it was dropped or is no longer published";
    RETURN_IF_ERROR(target.Run(state::CopySql(context.slot, oid).Finish(snapshot.position)));
    context.copy_progress->With(
        [dropped = oid](CopyProgress::Totals& totals) { totals.tables.erase(dropped); });
  }
  ASSIGN_OR_RETURN(const std::vector<CopyPlan> plans,
                   PlanCopies(snapshot.holder, target, tables, context.mapping, split_size,
                              context.connections));
  RETURN_IF_ERROR(Prepare(context, snapshot.holder, target, plans, pending));
  return SnapshotPass(context, snapshot, plans).Run();
}

}  // namespace

absl::Status HoldsRows(const catalog::TableName& table) {
  return Refusal(
      absl::StrFormat("table %s on the target holds rows that pgbarge did not copy, and a copy "
                      "never overwrites those",
                      table.ToString()),
      absl::StrFormat("Check --target. If the rows can go, run there: TRUNCATE %s; If the target "
                      "has the source's rows already, make the first start with --copy-data=false.",
                      table.Quoted()));
}

absl::Status CopyTables(const CopyContext& context, const std::string& publication,
                        uint64_t split_size) {
  ASSIGN_OR_RETURN(pg::Connection target, context.ConnectToTarget(context.target.stop));
  while (true) {
    ASSIGN_OR_RETURN(state::Tables pending, state::ListTables(target, context.slot));
    std::erase_if(pending, [](const auto& entry) { return !entry.second.pending; });
    if (pending.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(CopyInOneSnapshot(context, target, publication, split_size, pending));
  }
}

}  // namespace pgbarge::tablesync
