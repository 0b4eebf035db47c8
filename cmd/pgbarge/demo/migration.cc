#include "cmd/pgbarge/demo/migration.h"

#include <atomic>
#include <functional>
#include <iostream>
#include <optional>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cmd/cli/text.h"
#include "cmd/pgbarge/demo/shop.h"
#include "lib/base/mutex.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/replicator/migration.h"
#include "lib/sandbox/pgbouncer.h"

namespace pgbarge::cli {
namespace {

constexpr const char* kShop = "shop";

void Heading(absl::string_view text) { std::cout << "\n" << text << std::endl; }
void Say(absl::string_view text) { std::cout << "   " << text << std::endl; }

// What a user would run in another terminal.
class Background {
 public:
  explicit Background(std::function<absl::Status(const std::stop_token&)> work)
      : thread_([this, work = std::move(work)](const std::stop_token& stop) {
          status_ = work(stop);
          has_ended_ = true;
        }) {}

  bool has_ended() const { return has_ended_; }
  absl::Status Stop() {
    thread_.request_stop();
    if (thread_.joinable()) thread_.join();
    return status_;
  }

 private:
  absl::Status status_;
  std::atomic<bool> has_ended_ = false;
  std::jthread thread_;
};

class Migration {
 public:
  Migration(const sandbox::ClusterPair& servers, pg::Connection source, pg::Connection target)
      : options_{.source = servers.source->Uri(kShop),
                 .target = servers.target->Uri(kShop),
                 .slot = kShop,
                 .pg_dump = servers.bin_directory + "/pg_dump"},
        source_(std::move(source)),
        target_(std::move(target)) {}

  // The shop connects to `address`.
  absl::Status Copy(const std::string& address) {
    Heading("1. pgbarge replicate: copy a shop that keeps selling to an empty database");
    RETURN_IF_ERROR(CreateShop(source_));
    application_.emplace(std::bind_front(KeepSelling, address));
    const absl::Time start = MonotonicNow();
    StartReplicating(replicator::OnConflict::kStop);
    RETURN_IF_ERROR(WaitUntil([](const auto& progress) { return progress.transactions > 0; }));
    const replicator::Progress progress = Latest();
    Say(absl::StrFormat("Copied the schema and %s of %s in %s. New orders follow.",
                        Count(progress.copied_rows, "row"), Count(progress.tables, "table"),
                        FormatSpan(MonotonicNow() - start)));
    return absl::OkStatus();
  }

  absl::Status Conflict() {
    Heading("2. A conflict: product 1001 is entered on the target, and then on the source");
    RETURN_IF_ERROR(target_.Run("INSERT INTO product VALUES (1001, 'a mistake')"));
    RETURN_IF_ERROR(source_.Run("INSERT INTO product VALUES (1001, 'a teapot')"));
    absl::Status conflict = WaitUntil([](const auto& /*progress*/) { return false; });
    if (!absl::IsAlreadyExists(conflict)) return conflict;
    Say("Replication stops before that transaction, and says:");
    Say(absl::StrCat("  ", FirstLine(conflict)));

    Say("Run again with --on-conflict=overwrite, it lets the source's row win.");
    StartReplicating(replicator::OnConflict::kOverwrite);
    RETURN_IF_ERROR(WaitUntil([](const auto& progress) { return progress.conflicts > 0; }));
    ASSIGN_OR_RETURN(const pg::Result lost,
                     target_.Execute("SELECT lost_row FROM pgbarge.conflicts"));
    Say("Table pgbarge.conflicts keeps the row that lost:");
    Say("  " + lost.front().Text(0));
    return absl::OkStatus();
  }

  absl::Status Verify() {
    Heading("3. pgbarge verify: compare every row, while the shop is still selling");
    ASSIGN_OR_RETURN(const replicator::Verdict verdict,
                     replicator::Verify(options_, {}, source_.stop()));
    for (const replicator::TableVerdict& table : verdict.tables) {
      if (!table.is_equal())
        return absl::DataLossError("verify found a difference in " + table.name);
      Say(absl::StrFormat("%-16s%14s, equal", table.name, Count(table.source_rows, "row")));
    }
    return absl::OkStatus();
  }

  absl::Status CutOver() {
    Heading("4. pgbarge cutover: stop selling, finish the target, and sell there");
    RETURN_IF_ERROR(application_->Stop());
    ASSIGN_OR_RETURN(const int64_t last_order, PlaceOrder(source_));
    const absl::Time start = MonotonicNow();
    ASSIGN_OR_RETURN(const auto report, replicator::CutOver(options_, {}, source_.stop()));
    const absl::Duration downtime = MonotonicNow() - start;
    if (!report.ok) return absl::InternalError("cutover refused: " + report.findings[0].message);
    Say(absl::StrFormat("Safe to switch after %s, with %s and %s up to date.", FormatSpan(downtime),
                        Count(report.sequences, "sequence"),
                        Count(report.materialized_views, "view")));
    RETURN_IF_ERROR(sandbox::CheckSameRows(source_, target_));
    ASSIGN_OR_RETURN(const int64_t next_order, PlaceOrder(target_));
    Say(absl::StrFormat("Order %d was the old server's last, and %d is the new one's first.",
                        last_order, next_order));

    return Drop();
  }

  absl::Status Switch(const replicator::PgBouncerOptions& pgbouncer) {
    Heading("4. pgbarge cutover --pgbouncer: switch servers, while the shop is still selling");
    ASSIGN_OR_RETURN(const auto report,
                     replicator::CutOver(options_, {.pgbouncer = pgbouncer}, source_.stop()));
    if (!report.ok) return absl::InternalError("cutover refused: " + report.findings[0].message);
    Say(absl::StrFormat("Switched, with %s and %s up to date. The shop waited %.0f ms.",
                        Count(report.sequences, "sequence"),
                        Count(report.materialized_views, "view"),
                        absl::ToDoubleMilliseconds(*report.pause)));
    constexpr const char* kOrdersSql = "SELECT max(id), count(*) = max(id) FROM orders";
    ASSIGN_OR_RETURN(const pg::Result before, source_.Execute(kOrdersSql));
    pg::Result after;
    while (after.empty() || after.front().Int(0) <= before.front().Int(0)) {
      if (application_->has_ended()) return Annotate(application_->Stop(), "the shop failed");
      ASSIGN_OR_RETURN(after, target_.Execute(kOrdersSql));
    }
    RETURN_IF_ERROR(Annotate(application_->Stop(), "the shop failed"));
    if (!after.front().Bool(1)) return absl::DataLossError("the new server lacks an order");
    Say(absl::StrFormat(
        "Order %d was the old server's last. The new one has gone on, and none failed.",
        before.front().Int(0)));
    return Drop();
  }

 private:
  absl::Status Drop() {
    RETURN_IF_ERROR(replicate_->Stop());
    RETURN_IF_ERROR(replicator::Drop(options_, source_.stop()).status());
    Say("pgbarge drop has freed the old server of the slot.");
    return absl::OkStatus();
  }

  void StartReplicating(replicator::OnConflict on_conflict) {
    replicator::Options options = options_;
    options.on_conflict = on_conflict;
    options.on_progress = [this](const replicator::Progress& progress) {
      const MutexLock lock(mutex_);
      progress_ = progress;
    };
    replicate_.emplace([options](const std::stop_token& stop) {
      return replicator::Replicate(options, stop).status();
    });
  }

  // Fails if replication ends first.
  absl::Status WaitUntil(absl::FunctionRef<bool(const replicator::Progress&)> condition) {
    while (!condition(Latest())) {
      if (application_->has_ended()) return Annotate(application_->Stop(), "the shop failed");
      if (replicate_->has_ended()) return replicate_->Stop();
      RETURN_IF_ERROR(Sleep(absl::Milliseconds(10), source_.stop()));
    }
    return absl::OkStatus();
  }

  replicator::Progress Latest() {
    const MutexLock lock(mutex_);
    return progress_;
  }

  const replicator::Options options_;
  pg::Connection source_;
  pg::Connection target_;
  Mutex mutex_;
  replicator::Progress progress_ ABSL_GUARDED_BY(mutex_);
  std::optional<Background> application_;
  std::optional<Background> replicate_;
};

}  // namespace

absl::Status ShowMigration(const sandbox::ClusterPair& servers, bool with_pgbouncer,
                           const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection source, sandbox::CreateDatabase(*servers.source, kShop, stop));
  ASSIGN_OR_RETURN(pg::Connection target, sandbox::CreateDatabase(*servers.target, kShop, stop));
  std::unique_ptr<sandbox::PgBouncer> pooler;
  if (with_pgbouncer) {
    ASSIGN_OR_RETURN(pooler, sandbox::PgBouncer::Start(*servers.source, kShop, /*pool_size=*/2));
  }
  Migration migration(servers, std::move(source), std::move(target));
  RETURN_IF_ERROR(migration.Copy(pooler ? pooler->Uri() : servers.source->Uri(kShop)));
  RETURN_IF_ERROR(migration.Conflict());
  RETURN_IF_ERROR(migration.Verify());
  if (pooler == nullptr) return migration.CutOver();
  return migration.Switch({.admin = pooler->AdminUri(),
                           .switch_command = pooler->CommandToPointAt(*servers.target, kShop)});
}

}  // namespace pgbarge::cli
