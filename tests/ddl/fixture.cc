#include "tests/ddl/fixture.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/catalog/objects.h"

namespace pgbarge::test {
namespace {

// Selects what catalog::ListObjects() leaves out. Neither shares a query with capture.
constexpr const char* kDetailsSql = R"(
    WITH relations AS (
        SELECT oid::regclass::text AS name, * FROM pg_class
        WHERE oid >= 16384 AND relpersistence <> 't'
          AND relnamespace::regnamespace::text !~ '^(pgbarge|pg_toast)')
    SELECT concat_ws(' ', name, relpersistence, ARRAY(SELECT unnest(reloptions) ORDER BY 1),
                     (SELECT string_agg(concat_ws(' ', attname, attstorage, attcompression, attoptions,
                                                  nullif(attstattarget, -1), attcollation::regcollation),
                                        ', ' ORDER BY attname)
                      FROM pg_attribute WHERE attrelid = name::regclass AND attnum > 0
                        AND NOT attisdropped AND relkind IN ('r', 'p')),
                     (SELECT (indisclustered, indisreplident, indisvalid)
                      FROM pg_index WHERE indexrelid = name::regclass),
                     (SELECT (seqtypid::regtype, seqstart, seqcache)
                      FROM pg_sequence WHERE seqrelid = name::regclass))
    FROM relations
    UNION ALL
    SELECT identity || ': ' || description
    FROM pg_description, pg_identify_object(classoid, objoid, objsubid)
    WHERE objoid >= 16384 AND identity !~ 'pgbarge' AND type NOT IN ('extension', 'publication')
      AND objoid NOT IN (
        SELECT objid FROM pg_depend WHERE deptype = 'e'))";

std::set<std::string> DescribeSchema(Database& database, bool is_same_version) {
  std::set<std::string> lines = absl::StrSplit(database.Sql(kDetailsSql), '\n');
  pg::Connection session = database.Connect();
  for (const catalog::Object& object : Must(catalog::ListObjects(session))) {
    lines.insert(object.Name() + " " + (is_same_version ? object.digest : object.portable_digest));
  }
  return lines;
}

}  // namespace

void DdlTest::Copy(const std::string& sql, const Flags& flags) {
  source.Sql(sql);
  CatchUp(flags);
}

void DdlTest::ExpectAlike() {
  EXPECT_EQ(target.Digest(), source.Digest());
  const bool is_same_version =
      source.Connect().server_version() / 10000 == target.Connect().server_version() / 10000;
  std::set<std::string> only_source = DescribeSchema(source, is_same_version);
  std::set<std::string> only_target = DescribeSchema(target, is_same_version);
  std::erase_if(only_source, [&](const std::string& line) { return only_target.erase(line) > 0; });
  EXPECT_EQ(only_source, only_target);
}

void DdlTest::WaitUntilSynced(Program& program) {
  WaitUntilApplied(program);
  WaitUntil("equal rows", [&] {
    program.ExpectRunning();
    return target.Sql("SELECT 1 FROM pgbarge.tables WHERE pending OR stale").empty() &&
           target.Digest() == source.Digest();
  });
}

std::string DdlTest::NewRole(const std::string& stem, const std::string& options) {
  std::string role = stem + "_" + source.name();
  Both(absl::StrCat("CREATE ROLE ", role, " ", options));
  return role;
}

Flags DdlTest::WithoutCapture() {
  const std::string owner = NewRole("owner");
  const std::string mover = NewRole("mover", "LOGIN REPLICATION PASSWORD 'p' IN ROLE " + owner);
  for (Database* side : {&source, &target}) {
    side->Sql(
        absl::StrFormat("ALTER DATABASE %1$s OWNER TO %2$s; GRANT ALL ON SCHEMA public TO %2$s",
                        side->name(), owner));
  }
  source.Sql("SET ROLE " + owner);
  return {"--source", source.Uri() + "?password=p&user=" + mover};
}

void DdlTest::FollowHint(const std::string& output) {
  const std::string prefix = "un on the target: ";
  const size_t lead = output.rfind(prefix);
  ASSERT_NE(lead, std::string::npos) << output;
  const size_t start = lead + prefix.size();
  target.Sql(output.substr(start, output.find('\n', start) - start));
}

}  // namespace pgbarge::test
