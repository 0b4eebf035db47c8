#include "lib/replicator/preflight/hosted.h"

#include <array>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "lib/base/collect.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

struct Service {
  const char* role;
  const char* settings;  // Where they are changed.
  const char* logical_decoding;
  const char* replication_role;  // Null if roles get the attribute REPLICATION.
  const char* before_extension;
};

constexpr auto kServices =
    std::to_array<Service>({{"rds_superuser", "the DB parameter group (on Aurora, the cluster's)",
                             "rds.logical_replication = 1", "rds_replication", ""},
                            {"cloudsqlsuperuser", "the instance's database flags",
                             "cloudsql.logical_decoding = on", nullptr, ""},
                            {"azure_pg_admin", "the server parameters", "wal_level = logical",
                             nullptr, "Add it to the server parameter azure.extensions. "}});

const Service* FindService(const std::string& role) {
  const auto* const found =
      absl::c_find_if(kServices, [&](const Service& service) { return service.role == role; });
  return found == kServices.end() ? nullptr : found;
}

std::string FixOnSource(const Finding& finding, const Service& service) {
  if (finding.name == "wal_level") {
    return absl::StrFormat("Set %s in %s, and restart the source.", service.logical_decoding,
                           service.settings);
  }
  if (finding.name == "no_free_slot") {
    return absl::StrFormat(
        "Drop one, or raise max_replication_slots in %s, and restart the source.",
        service.settings);
  }
  if (finding.object == "max_slot_wal_keep_size") {
    return absl::StrFormat("Give it what the disk can spare, in %s.", service.settings);
  }
  if (finding.name == "missing_privilege" && absl::EndsWith(finding.fix, " REPLICATION;") &&
      service.replication_role != nullptr) {
    return absl::StrFormat("Run on the source: GRANT %s TO %s;", service.replication_role,
                           pg::QuoteIdentifier(finding.object));
  }
  return finding.fix;
}

}  // namespace

std::string ServiceSql() {
  return absl::StrFormat("(SELECT min(rolname::text) FROM pg_roles WHERE rolname = ANY (%s))",
                         pg::QuoteLiteral(pg::ArrayLiteral(Collect(kServices, &Service::role))));
}

std::string HostedFix(const Finding& finding, const std::string& source_service,
                      const std::string& target_service) {
  if (const Service* target = FindService(target_service)) {
    if (finding.object == "session_replication_role") {
      return absl::StrFormat(
          "Grant %s to the role on the target. That service has no superuser to give.",
          target->role);
    }
    if (finding.name == "extension_missing") {
      return absl::StrFormat(
          "%sHave a member of %s run CREATE EXTENSION on the target or, if the "
          "service does not offer it, pass --exclude-extensions=%s.",
          target->before_extension, target->role, finding.object);
    }
  }
  const Service* source = FindService(source_service);
  return source == nullptr ? finding.fix : FixOnSource(finding, *source);
}

void AdaptFixes(const Servers& servers, Findings& findings) {
  findings.ReplaceFixes([&](const Finding& finding) {
    return HostedFix(finding, servers.source_service, servers.target_service);
  });
}

}  // namespace pgbarge::replicator
