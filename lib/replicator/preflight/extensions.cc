#include "lib/replicator/preflight/extensions.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

constexpr Oid kPgExtension = 3079;

// A service's administrators may install what would otherwise take a superuser.
constexpr const char* kInstallableSql = R"(
    SELECT name FROM pg_available_extension_versions
    WHERE installed OR trusted OR NOT superuser OR current_setting('is_superuser')::bool
       OR EXISTS (SELECT FROM pg_roles WHERE rolname = $1 AND pg_has_role(oid, 'USAGE')))";

std::set<std::string> ExtensionNames(const std::string& list) {
  std::set<std::string> names;
  for (absl::string_view name : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    name = absl::StripAsciiWhitespace(name);
    names.insert(absl::AsciiStrToLower(absl::StripSuffix(absl::StripPrefix(name, "\""), "\"")));
  }
  return names;
}

}  // namespace

absl::StatusOr<std::set<catalog::Address>> FindExtensions(pg::Connection& source,
                                                          const std::string& list) {
  if (list.empty()) return std::set<catalog::Address>();
  ASSIGN_OR_RETURN(const pg::Result found,
                   source.Query("SELECT oid FROM pg_extension WHERE lower(extname) = ANY ($1)",
                                {pg::ArrayLiteral(ExtensionNames(list))}));
  return CollectSet(found.ObjectIds(), [](Oid oid) { return catalog::Address(kPgExtension, oid); });
}

absl::Status ExcludeTablesOfExtensions(pg::Connection& source, const Facts& facts, Options& options,
                                       Findings& findings) {
  const std::set<std::string> given = ExtensionNames(options.excluded_extensions);
  const std::set<std::string> names =
      facts.is_set_up() ? ExtensionNames(facts.record->excluded_extensions) : given;
  if (!given.empty() && given != names) {
    findings.Block(
        "other_selection", options.slot,
        Refusal(absl::StrFormat("slot \"%s\" was set up with --exclude-extensions='%s'",
                                options.slot, facts.record->excluded_extensions),
                "Leave out that flag to resume, or give the new selection its own --slot."));
  }
  if (names.empty() || (facts.is_set_up() && options.excluded_tables.empty()))
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const pg::Result extensions, source.Query(R"(
      SELECT name, extname IS NULL, (
          SELECT string_agg(format(',%I.%I', nspname, relname), '' ORDER BY c.oid)
          FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
          WHERE c.oid = ANY (extconfig) AND relkind = 'r' AND relpersistence = 'p')
      FROM unnest($1::text[]) name LEFT JOIN pg_extension ON lower(extname) = name ORDER BY 1)",
                                                             {pg::ArrayLiteral(names)}));
  // A publication of the user's own is used as it is.
  const bool selects = facts.record
                           ? facts.record->owns_publication
                           : !facts.publications.contains(
                                 options.publication.empty() ? options.slot : options.publication);
  for (const pg::Row row : extensions.rows()) {
    if (selects) options.excluded_tables += row.Text(2);
    if (!row.Bool(1) || facts.is_set_up()) continue;
    findings.Block(
        "no_match", row.Text(0),
        Refusal(absl::StrFormat("--exclude-extensions: the source has no extension \"%s\"",
                                row.Text(0)),
                "psql's \\dx lists them."));
  }
  return absl::OkStatus();
}

absl::Status CheckCanInstallExtensions(Servers& servers, const std::string& excluded,
                                       const std::set<Oid>& tables, Findings& findings) {
  pg::Connection& source = *servers.source;
  ASSIGN_OR_RETURN(const auto unwanted, FindExtensions(source, excluded));
  ASSIGN_OR_RETURN(
      const pg::Result extensions,
      source.Query("SELECT oid, extname FROM pg_extension WHERE extname <> 'plpgsql'", {}));
  if (extensions.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const pg::Result installable,
                   servers.target->Query(kInstallableSql, {servers.target_service}));
  const std::set<std::string> offered = installable.Texts();
  catalog::Dependencies dependents;
  if (!unwanted.empty()) {
    ASSIGN_OR_RETURN(const catalog::Dependencies dependencies, catalog::ListDependencies(source));
    for (const auto& [from, to] : dependencies) dependents.emplace(to, from);
  }
  const std::set<catalog::Address> left_out = catalog::Reach(dependents, unwanted);
  for (const pg::Row row : extensions.rows()) {
    if (offered.contains(row.Text(1)) || left_out.contains({kPgExtension, row.ObjectId(0)}))
      continue;
    findings.Block(
        "extension_missing", row.Text(1),
        Refusal(absl::StrFormat("extension \"%s\" cannot be installed on the target", row.Text(1)),
                "Install its files there or, if it needs a superuser, have one run CREATE "
                "EXTENSION. To do without it, pass --exclude-extensions=" +
                    row.Text(1) + "."));
  }
  const auto oids_in = [&](Oid system_catalog) {
    std::vector<Oid> oids;
    for (const auto& [its_catalog, oid] : left_out) {
      if (its_catalog == system_catalog) oids.push_back(oid);
    }
    return pg::ArrayLiteral(oids);
  };
  // An index or a trigger can be left out, but defaults and checks are part of CREATE TABLE.
  return findings.AddRows(Severity::kBlocker, source, R"(
      SELECT 'extension_needed', oid::regclass::text,
             format('table %s needs an extension that is excluded', oid::regclass),
             'Leave the table out too, with --exclude-tables; or give the target the extension.'
      FROM unnest($1::oid[]) oid
      WHERE oid = ANY ($2) OR oid IN (
          SELECT adrelid FROM pg_attrdef d WHERE d.oid = ANY ($3)
          UNION SELECT conrelid FROM pg_constraint c WHERE c.oid = ANY ($4) AND contype = 'c'))",
                          {pg::ArrayLiteral(tables), oids_in(catalog::kPgClass),
                           oids_in(catalog::kPgAttrdef), oids_in(catalog::kPgConstraint)});
}

}  // namespace pgbarge::replicator
