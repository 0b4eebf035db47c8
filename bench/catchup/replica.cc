#include "bench/catchup/replica.h"

#include <algorithm>
#include <thread>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/quote.h"
#include "lib/sandbox/cluster_pair.h"
#include "lib/source/slots.h"

namespace pgbarge::bench {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(5);

}  // namespace

absl::StatusOr<std::unique_ptr<Replica>> Replica::Create(SourceDatabase& database, Runner runner) {
  std::unique_ptr<Replica> replica(new Replica(database, runner));
  ASSIGN_OR_RETURN(replica->database_, database.NewTargetAndSlot());
  replica->source_address_ = database.source_address();
  replica->target_address_ = replica->database_->address();
  ASSIGN_OR_RETURN(replica->target_, replica->target_address_.Connect(database.servers().stop));
  if (runner.is_pgbarge()) {
    RETURN_IF_ERROR(replica->AdoptSlot());
  }
  if (runner.far != Runner::Far::kNone) {
    const bool is_source = runner.far == Runner::Far::kSource;
    ASSIGN_OR_RETURN(
        replica->proxy_,
        support::DelayProxy::Start((is_source ? database.source() : replica->target()).socket(),
                                   database.servers().round_trip));
    Address& far = is_source ? replica->source_address_ : replica->target_address_;
    far = far.Through(replica->proxy_->port());
  }
  if (runner.is_subscription()) {
    RETURN_IF_ERROR(replica->Subscribe());
  }
  return replica;
}

Replica::~Replica() {
  if (database_ == nullptr) return;
  const std::string name = slot();
  database_.reset();
  // If this fails, the slot goes with the source's database.
  if (!source_database_.ReleaseSlot(name).ok()) return;
  source_database_.source().Query("SELECT pg_drop_replication_slot($1)", {name}).IgnoreError();
}

absl::Status Replica::Subscribe() {
  // The next statement has the source's password in it.
  RETURN_IF_ERROR(target().Run(R"(
      SET log_statement = none; SET log_min_error_statement = panic;
      SET log_min_duration_statement = -1; SET log_min_duration_sample = -1)"));
  const char* streaming = target().server_version() >= 160000 ? "parallel" : "on";
  return target().Run(absl::StrFormat(
      "CREATE SUBSCRIPTION %s CONNECTION %s PUBLICATION %s "
      "WITH (create_slot = false, enabled = false, copy_data = false, %s)",
      slot(), pg::QuoteLiteral(source_address_.ConnectionString()), SourceDatabase::kPublication,
      runner_.kind == Runner::Kind::kStock ? "streaming = off"
                                           : absl::StrCat("binary, streaming = ", streaming)));
}

absl::Status Replica::AdoptSlot() {
  ASSIGN_OR_RETURN(const auto state, source::FindSlot(source_database_.source(), slot()));
  if (!state) return absl::NotFoundError("slot " + slot() + " has been dropped");
  ASSIGN_OR_RETURN(support::Process process,
                   StartPgbarge({"--endpos=" + state->confirmed.ToString()}));
  return process.Wait(source_database_.servers().stop).status();
}

absl::StatusOr<support::Process> Replica::StartPgbarge(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(),
                   {"replicate", "--slot=" + slot(), "--copy-data=false",
                    absl::StrCat("--publication=", SourceDatabase::kPublication)});
  const std::vector<std::string>& more = source_database_.servers().pgbarge_flags;
  arguments.insert(arguments.end(), more.begin(), more.end());
  if (runner_.kind == Runner::Kind::kRowByRow)
    arguments.insert(arguments.end(), {"--row-by-row", "--writers=1"});
  return source_database_.StartPgbarge(source_address_, target_address_, std::move(arguments));
}

absl::StatusOr<support::Cost> Replica::CatchUp(const std::string& mark) {
  ASSIGN_OR_RETURN(pg::Connection source,
                   source_database_.source_address().Connect(source_database_.servers().stop));
  absl::Time reading = absl::InfiniteFuture();
  std::jthread watcher([&](const std::stop_token& stop) {
    while (Sleep(kPollInterval, stop).ok()) {
      // SQL decoding reads a temporary copy of the slot.
      const auto active = source.QueryAll(
          {{"SELECT FROM pg_replication_slots"
            " WHERE active AND database = current_database() AND (slot_name = $1 OR temporary)",
            {slot()},
            "active"}});
      if (active.ok() && active->front().empty()) continue;
      reading = MonotonicNow();
      return;
    }
  });
  absl::Time end;
  ASSIGN_OR_RETURN(support::Cost cost, RunToMark(mark, end));
  watcher = {};
  cost.start_up = std::min(cost.time, cost.time - (end - reading));
  return cost;
}

absl::StatusOr<support::Cost> Replica::RunToMark(const std::string& mark, absl::Time& end) {
  if (runner_.is_pgbarge()) {
    ASSIGN_OR_RETURN(support::Process process, StartPgbarge({"--endpos=now"}));
    absl::StatusOr<support::Cost> cost = process.Wait(source_database_.servers().stop);
    end = MonotonicNow();
    return cost;
  }
  support::Cost cost;
  RETURN_IF_ERROR(Follow([&] {
    ASSIGN_OR_RETURN(cost.time, sandbox::WaitForSubscription(target(), mark));
    end = MonotonicNow();
    return absl::OkStatus();
  }));
  return cost;
}

absl::Status Replica::Follow(absl::FunctionRef<absl::Status()> meanwhile) {
  if (runner_.is_pgbarge()) {
    ASSIGN_OR_RETURN(support::Process process, StartPgbarge({}));
    absl::Status status = meanwhile();
    RETURN_IF_ERROR(process.Terminate());
    return status;
  }
  RETURN_IF_ERROR(target().Run("ALTER SUBSCRIPTION " + slot() + " ENABLE"));
  RETURN_IF_ERROR(meanwhile());
  RETURN_IF_ERROR(target().Run("ALTER SUBSCRIPTION " + slot() + " DISABLE"));
  return source_database_.ReleaseSlot(slot());
}

}  // namespace pgbarge::bench
