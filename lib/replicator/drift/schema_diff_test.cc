#include "lib/replicator/drift/schema_diff.h"

#include "lib/base/testing.h"

namespace pgbarge::replicator {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Kind = SchemaChange::Kind;

auto Is(Kind kind, const std::string& name) {
  return ::testing::AllOf(::testing::Field(&SchemaChange::kind, kind),
                          ::testing::Field(&SchemaChange::name, name));
}

class SchemaDiffTest : public ::testing::Test {
 protected:
  SchemaDiffTest() {
    for (Schema* schema : {&source_, &target_}) {
      Put(*schema, "table", "public.t", 1);
      Put(*schema, "column", "public.t.a", 1);
    }
    for (const auto& [name, object] : source_.objects)
      preflight_.facts.baseline[name] = object.digest;
  }

  static void Put(Schema& schema, const std::string& kind, const std::string& identity, Oid table,
                  const std::string& digest = "first") {
    schema.objects[kind + " " + identity] = {
        .address = kind == "table" ? catalog::TableAddress(table) : catalog::Address(),
        .kind = kind,
        .identity = identity,
        .table = table,
        .digest = digest};
  }

  std::vector<SchemaChange> Changes() const {
    return CompareSchemas(preflight_, tables_, source_, target_);
  }

  Preflight preflight_;
  TableSets tables_;
  Schema source_;
  Schema target_;
};

TEST_F(SchemaDiffTest, AChangeCountsUntilTheTargetFollows) {
  EXPECT_THAT(Changes(), IsEmpty());
  Put(source_, "column", "public.t.a", 1, "second");
  Put(source_, "index", "public.i", 1);
  EXPECT_THAT(Changes(), ElementsAre(Is(Kind::kAltered, "column public.t.a"),
                                     Is(Kind::kAdded, "index public.i")));
  target_ = source_;
  EXPECT_THAT(Changes(), IsEmpty());
}

TEST_F(SchemaDiffTest, ANewOrDroppedTableCountsOnce) {
  source_ = {};
  Put(source_, "table", "public.u", 2);
  Put(source_, "column", "public.u.a", 2);
  EXPECT_THAT(Changes(), ElementsAre(Is(Kind::kAdded, "table public.u"),
                                     Is(Kind::kDropped, "table public.t")));
  tables_.ignored = {2};
  EXPECT_THAT(Changes(), ElementsAre(Is(Kind::kDropped, "table public.t")));
}

TEST_F(SchemaDiffTest, WhatOnlyTheTargetHasChangedIsNoDrift) {
  Put(target_, "index", "public.own", 1);
  Put(target_, "column", "public.t.a", 1, "other");
  EXPECT_THAT(Changes(), ElementsAre(Is(Kind::kNeverAlike, "column public.t.a")));
  target_.major_version = 18;
  EXPECT_THAT(Changes(), IsEmpty());
}

TEST_F(SchemaDiffTest, GrantsCountUnlessTheyAreNotCopied) {
  Put(source_, "privileges on table", "public.t", 1);
  EXPECT_THAT(Changes(), ElementsAre(Is(Kind::kAdded, "privileges on table public.t")));
  preflight_.plan.replication.no_acl = true;
  EXPECT_THAT(Changes(), IsEmpty());
}

TEST_F(SchemaDiffTest, ACopiedTableIsSuspectAfterARenameOrAnyChangeOfItsColumns) {
  const catalog::TableName name = {"public", "t"};
  preflight_.plan.tables = {{.name = name, .oid = 1}};
  state::TableRecord& known = preflight_.facts.known[1] = {.name = name, .storage = "1 1 1"};
  source_.signatures[1] = known.storage;
  EXPECT_THAT(Changes(), IsEmpty());
  source_.signatures[1] = "1 1 2";
  EXPECT_THAT(Changes(), ElementsAre(Is(Kind::kRewritten, name.ToString())));
  source_.signatures[1] = known.storage;
  known.name.name = "before";
  EXPECT_THAT(Changes(), ElementsAre(Is(Kind::kRewritten, name.ToString())));
  known.pending = true;
  EXPECT_THAT(Changes(), IsEmpty());
}

}  // namespace
}  // namespace pgbarge::replicator
