#include "lib/clone/copy.h"

#include <atomic>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/parallel.h"
#include "lib/base/status.h"
#include "lib/catalog/snapshot.h"
#include "lib/catalog/storage.h"
#include "lib/clone/copy_plan.h"
#include "lib/pg/error.h"

namespace pgbarge::clone {
namespace {

constexpr size_t kBufferBytes = 128 * kKiB;
// Below this, the TRUNCATE that FREEZE needs costs more than it saves VACUUM.
constexpr uint64_t kSmallestFrozenTable = kMiB;

// Begins a transaction, and refuses if the table has a row for which `is_ours` is not true.
absl::Status BeginWriting(pg::Connection& target, const CopyPlan& plan, bool locks,
                          const std::string& is_ours = "false") {
  const std::string lock = "LOCK " + plan.target.OnlySql() + ";";
  ASSIGN_OR_RETURN(const pg::Result foreign,
                   target.Execute(absl::StrFormat(
                       "BEGIN; %s SELECT FROM (SELECT xmin FROM %s) t WHERE NOT %s LIMIT 1",
                       locks ? lock : "", plan.TargetRowsSql(), is_ours)));
  return foreign.empty() ? absl::OkStatus() : HoldsRows(plan.target.name);
}

absl::Status DeleteParts(pg::Connection& target, const CopyPlan& plan, const state::CopySql& sql) {
  RETURN_IF_ERROR(BeginWriting(target, plan, /*locks=*/true, sql.IsOurs()));
  return target.Run(absl::StrCat(plan.may_truncate ? "TRUNCATE " : "DELETE FROM ",
                                 plan.TargetRowsSql(), ";", sql.ForgetParts(), "COMMIT"));
}

// The classes "data exception" and "integrity constraint violation".
bool IsAboutAValue(const absl::Status& error) {
  const std::string state = pg::SqlState(error);
  return absl::StartsWith(state, "22") || absl::StartsWith(state, "23");
}

// One pass over the pending tables, in one snapshot.
class Round {
 public:
  Round(const Job& job, const catalog::Snapshot& snapshot, const std::vector<CopyPlan>& plans)
      : job_(job), snapshot_(snapshot), plans_(plans), parts_done_(plans.size()) {
    for (size_t table = 0; table < plans.size(); ++table) {
      for (size_t part = 0; part < plans[table].parts; ++part) parts_.emplace_back(table, part);
    }
  }

  absl::Status Run() {
    return RunInParallel(std::min(job_.connections, parts_.size()), job_.source.stop,
                         [this](const std::stop_token& stop) { return Work(stop); });
  }

 private:
  absl::Status Work(const std::stop_token& stop) {
    pg::ConnectOptions options = snapshot_.access.connect;
    options.stop = stop;
    ASSIGN_OR_RETURN(pg::Connection source,
                     Annotate(pg::Connection::Open(options), "could not connect to the source"));
    // Rows keep their order, and a part reads only its own pages.
    RETURN_IF_ERROR(source.Run(R"(
        SET synchronize_seqscans = off; SET max_parallel_workers_per_gather = 0;
        SET enable_seqscan = off; SET enable_indexscan = off; SET enable_bitmapscan = off;
        SET enable_indexonlyscan = off)"));
    ASSIGN_OR_RETURN(pg::Connection target, job_.ConnectToTarget(stop));
    for (size_t i = next_++; i < parts_.size(); i = next_++) {
      const auto [table, part] = parts_[i];
      absl::Status status = CopyPart(source, target, table, part);
      LOG_IF(INFO, absl::IsAborted(status)) << status.message() << ", and gets a new one";
      if (status.ok() || absl::IsAborted(status)) continue;
      status = Annotate(status, "could not copy table " + plans_[table].source.name.ToString());
      if (!IsAboutAValue(status)) return status;
      return WithHint(
          status,
          "If the source's types or constraints have changed, repeat that DDL on the target.");
    }
    return absl::OkStatus();
  }

  absl::Status CopyPart(pg::Connection& source, pg::Connection& target, size_t table, size_t part) {
    const CopyPlan& plan = plans_[table];
    const state::CopySql sql(job_.slot, plan.source.oid);
    const bool is_whole = plan.parts == 1;
    const bool freezes = is_whole && plan.may_truncate && plan.counts.size >= kSmallestFrozenTable;
    // The target goes first, so that no lock is held on the source while waiting for one there.
    RETURN_IF_ERROR(is_whole ? BeginWriting(target, plan, freezes) : target.Run("BEGIN"));
    if (absl::Status begun = catalog::BeginReading(source, snapshot_.access.id, plan.source);
        !begun.ok()) {
      RETURN_IF_ERROR(target.Run("ROLLBACK"));
      return begun;
    }
    Note(plan, [](Meter::Table& meter) { meter.is_begun = true; });
    RETURN_IF_ERROR(target.Run((freezes ? "TRUNCATE " + plan.target.OnlySql() + ";" : "") +
                               plan.WriteSql(freezes)));
    ASSIGN_OR_RETURN(const uint64_t bytes, Pump(source, target, plan, part));
    RETURN_IF_ERROR(source.Run("COMMIT"));
    ASSIGN_OR_RETURN(const pg::Result written, target.EndCopy());
    if (freezes) {
      RETURN_IF_ERROR(state::NoteTargetStorage(target, job_.slot, {plan.target.oid}));
    }
    const std::string finish = sql.Finish(snapshot_.position);
    RETURN_IF_ERROR(target.Run(absl::StrCat(sql.AddPart(written.affected_rows(), bytes),
                                            is_whole ? finish : "", "COMMIT")));
    if (++parts_done_[table] < plan.parts) return absl::OkStatus();
    Note(plan, [](Meter::Table& meter) { meter.is_done = true; });
    return is_whole ? absl::OkStatus() : target.Run(finish);
  }

  // Returns how many bytes it passed on.
  absl::StatusOr<uint64_t> Pump(pg::Connection& source, pg::Connection& target,
                                const CopyPlan& plan, size_t part) {
    std::string buffer;
    uint64_t total = 0;
    // Each row is a message, and so is the end of the binary format.
    int64_t rows = plan.binary ? -1 : 0;
    const auto send = [&](absl::string_view bytes) {
      for (size_t offset = 0; offset < bytes.size(); offset += 2 * kBufferBytes) {
        RETURN_IF_ERROR(target.PutCopyData(bytes.substr(offset, 2 * kBufferBytes)));
      }
      total += bytes.size();
      Note(plan, [&](Meter::Table& meter) {
        meter.counts.bytes += bytes.size();
        meter.counts.rows += std::exchange(rows, 0);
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
    RETURN_IF_ERROR(send(buffer));
    return total;
  }

  template <typename Function>
  void Note(const CopyPlan& plan, Function change) {
    job_.meter->With([&](Meter::Reading& reading) { change(reading.tables[plan.source.oid]); });
  }

  const Job& job_;
  const catalog::Snapshot& snapshot_;
  const std::vector<CopyPlan>& plans_;
  std::vector<std::pair<size_t, size_t>> parts_;  // A plan's index, and a part of that table.
  std::atomic<size_t> next_ = 0;
  std::vector<std::atomic<size_t>> parts_done_;
};

// Records what is about to be copied, and makes room for it.
absl::Status Prepare(const Job& job, pg::Connection& source, pg::Connection& target,
                     const std::vector<CopyPlan>& plans, const state::Tables& pending) {
  std::vector<Oid> oids;
  oids.reserve(plans.size());
  for (const CopyPlan& plan : plans) oids.push_back(plan.source.oid);
  ASSIGN_OR_RETURN(auto storage, catalog::DescribeStorage(source, oids));
  state::Tables begun;
  std::vector<Oid> on_target;
  on_target.reserve(plans.size());
  for (const CopyPlan& plan : plans) {
    const Oid oid = plan.source.oid;
    on_target.push_back(plan.target.oid);
    // The target has yet to follow that ALTER TABLE, which would then change the rows once more.
    const std::string& planned = pending.at(oid).storage;
    begun[oid] = {.name = plan.source.name,
                  .storage = catalog::WasAltered(planned, storage[oid]) ? planned : storage[oid],
                  .counts = plan.counts};
    job.meter->With([&](Meter::Reading& reading) {
      reading.tables[oid] = {.name = reading.tables[oid].name, .counts = plan.counts};
    });
    if (pending.at(oid).has_parts) {
      RETURN_IF_ERROR(DeleteParts(target, plan, state::CopySql(job.slot, oid)));
    } else if (plan.parts > 1) {
      RETURN_IF_ERROR(BeginWriting(target, plan, /*locks=*/false));
      RETURN_IF_ERROR(target.Run("COMMIT"));
    }
  }
  RETURN_IF_ERROR(state::NoteCopyBegun(target, job.slot, begun));
  return state::NoteTargetStorage(target, job.slot, on_target);
}

absl::Status CopyInOneSnapshot(const Job& job, pg::Connection& target,
                               const std::string& publication, uint64_t split_size,
                               const state::Tables& pending) {
  LOG(INFO) << "copying " << pending.size()
            << " table(s) from a snapshot, which waits for the source's open transactions";
  ASSIGN_OR_RETURN(catalog::Snapshot snapshot,
                   catalog::TakeSnapshotWithPosition(job.source, job.source.stop));
  ASSIGN_OR_RETURN(std::vector<catalog::PublishedTable> tables,
                   catalog::ListPublishedTables(snapshot.holder, publication));
  std::erase_if(tables, [&](const auto& table) { return !pending.contains(table.oid); });
  std::set<Oid> present;
  for (const catalog::PublishedTable& table : tables) present.insert(table.oid);
  for (const auto& [oid, table] : pending) {
    if (present.contains(oid)) continue;
    LOG(WARNING) << "table " << table.name.ToString()
                 << " is not copied, as it was dropped or is no longer published";
    RETURN_IF_ERROR(target.Run(state::CopySql(job.slot, oid).Finish(snapshot.position)));
    job.meter->With([dropped = oid](Meter::Reading& reading) { reading.tables.erase(dropped); });
  }
  ASSIGN_OR_RETURN(const std::vector<CopyPlan> plans,
                   PlanCopies(snapshot.holder, target, tables, split_size, job.connections));
  RETURN_IF_ERROR(Prepare(job, snapshot.holder, target, plans, pending));
  return Round(job, snapshot, plans).Run();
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

absl::Status CopyTables(const Job& job, const std::string& publication, uint64_t split_size) {
  ASSIGN_OR_RETURN(pg::Connection target, job.ConnectToTarget(job.target.stop));
  while (true) {
    ASSIGN_OR_RETURN(state::Tables pending, state::ListTables(target, job.slot));
    std::erase_if(pending, [](const auto& entry) { return !entry.second.pending; });
    if (pending.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(CopyInOneSnapshot(job, target, publication, split_size, pending));
  }
}

}  // namespace pgbarge::clone
