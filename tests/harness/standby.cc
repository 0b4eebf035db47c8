#include "tests/harness/standby.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/testing.h"

namespace pgbarge::test {

Standby::Standby(Database& primary, const std::string& settings)
    : cluster_(NewSourceCluster()),
      uri_(absl::StrFormat("postgresql://postgres:%s@127.0.0.1:%d/%s", primary.cluster().password(),
                           cluster_->port(), primary.name())) {
  Must(cluster_->Stop(sandbox::Cluster::StopMode::kFast));
  primary.Sql("SELECT pg_create_physical_replication_slot('standby', true)");
  primary.Restart(sandbox::Cluster::StopMode::kFast,
                  absl::StrFormat(R"(
      cp -a data %1$s/copy; cd %1$s; cp data/postgresql.conf copy; rm -r data; mv copy data
      rm -r data/pg_replslot/*; touch data/standby.signal
      echo "primary_conninfo = '%2$s'
            primary_slot_name = standby
            hot_standby_feedback = on
            %3$s" >>data/postgresql.conf)",
                                  cluster_->directory(), primary.Uri(), settings));
  Must(cluster_->Start());
}

std::string Standby::Sql(const std::string& statement) const {
  const pg::Result result =
      Must(Must(pg::Connection::Open({.connection_string = uri_})).Execute(statement));
  return result.empty() ? "" : result.front().Text(0);
}

}  // namespace pgbarge::test
