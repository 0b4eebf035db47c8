#include "lib/cdc/snapshot.h"

#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/base/big_endian.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/source/publications.h"
#include "lib/source/snapshot.h"

namespace pgbarge::cdc {
namespace {

// Selects each table's replica identity and its key columns, as pgoutput would report them.
constexpr const char* kIdentitySql = R"(
    SELECT c.oid, relreplident, attname FROM pg_class c
    LEFT JOIN pg_index ON indrelid = c.oid AND indisvalid AND indimmediate
        AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
    LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY (indkey[0:indnkeyatts - 1])
    WHERE c.oid = ANY ($1))";

struct IdentityColumns {
  proto::ReplicaIdentity kind = proto::ReplicaIdentity::kDefault;
  std::set<std::string> columns;
};

struct TableScan {
  catalog::Table stored;
  const Table* table = nullptr;
  source::Access access = source::Access::kQuery;
  std::string copy_sql;
};

void AppendUnescaped(absl::string_view field, std::string& out) {
  constexpr absl::string_view kLetters = "bfnrtv";
  constexpr absl::string_view kControls = "\b\f\n\r\t\v";
  for (size_t at = field.find('\\'); at != absl::string_view::npos && at + 1 < field.size();
       at = field.find('\\')) {
    const size_t control = kLetters.find(field[at + 1]);
    out.append(field.data(), at);
    out.push_back(control == absl::string_view::npos ? field[at + 1] : kControls[control]);
    field.remove_prefix(at + 2);
  }
  out.append(field.data(), field.size());
}

// Only the decoder makes tuples, so a line of COPY becomes an Insert message in `message` first.
absl::StatusOr<proto::Tuple> ToTuple(absl::string_view line, const Table& table,
                                     std::string& message) {
  absl::ConsumeSuffix(&line, "\n");
  message = "I";
  AppendBigEndian(table.oid, message);
  message.push_back('N');
  AppendBigEndian(static_cast<uint16_t>(table.columns.size()), message);
  std::string value;
  for (const absl::string_view field : absl::StrSplit(line, '\t')) {
    if (table.columns.empty()) break;
    message.push_back(field == "\\N" ? 'n' : 't');
    if (field == "\\N") continue;
    value.clear();
    AppendUnescaped(field, value);
    AppendBigEndian(static_cast<uint32_t>(value.size()), message);
    message += value;
  }
  ASSIGN_OR_RETURN(const proto::Message insert, proto::Decode(message));
  return std::get<proto::Insert>(insert).new_row;
}

class SnapshotRows : public Changes {
 public:
  SnapshotRows(source::Snapshot snapshot, std::vector<TableScan> scans,
               std::shared_ptr<const TableRegistry> tables, uint64_t bytes)
      : snapshot_(std::move(snapshot)),
        scans_(std::move(scans)),
        tables_(std::move(tables)),
        bytes_(bytes) {}

  absl::Status ForEach(Visitor visit) const override {
    ASSIGN_OR_RETURN(pg::Connection source, Annotate(pg::Connection::Open(snapshot_.access.connect),
                                                     "could not read the snapshot"));
    for (const TableScan& scan : scans_) {
      absl::Status visited;
      const absl::Status read =
          Read(source, scan, [&](const Change& change) { return visited = visit(change); });
      RETURN_IF_ERROR(visited);
      RETURN_IF_ERROR(WithHint(
          Annotate(read, "could not read the snapshot of table " + scan.stored.name.ToString()),
          pg::SqlState(read) == pg::sqlstate::kInsufficientPrivilege
              ? "Grant the role SELECT on the table, and BYPASSRLS if that has row-level security."
              : "The next start takes a new snapshot."));
    }
    return absl::OkStatus();
  }

  uint64_t byte_size() const override { return bytes_; }

 private:
  absl::Status Read(pg::Connection& source, const TableScan& scan, Visitor visit) const {
    RETURN_IF_ERROR(source::BeginReading(source, snapshot_.access.id, scan.stored, scan.access));
    std::string message;
    Change change = {.kind = Change::Kind::kInsert, .table = scan.table};
    RETURN_IF_ERROR(source.CopyOut(scan.copy_sql, [&](absl::string_view line) {
      RETURN_IF_ERROR(CheckStop(source.stop()));
      ASSIGN_OR_RETURN(change.new_row, ToTuple(line, *scan.table, message));
      return visit(change);
    }));
    return source.Run("ROLLBACK");
  }

  source::Snapshot snapshot_;
  std::vector<TableScan> scans_;
  std::shared_ptr<const TableRegistry> tables_;
  uint64_t bytes_;
};

absl::StatusOr<std::map<Oid, IdentityColumns>> ReadIdentities(pg::Connection& source,
                                                              const std::vector<Oid>& tables) {
  ASSIGN_OR_RETURN(const pg::Result result, source.Query(kIdentitySql, {pg::ArrayLiteral(tables)}));
  std::map<Oid, IdentityColumns> identities;
  for (const pg::Row row : result.rows()) {
    IdentityColumns& identity = identities[row.ObjectId(0)];
    identity.kind = static_cast<proto::ReplicaIdentity>(row.Text(1).front());
    identity.columns.insert(row.Text(2));
  }
  return identities;
}

// Returns the table's definition as pgoutput will send it with later changes.
Table AsPublished(const catalog::Table& stored, const source::PublishedTable& published,
                  const IdentityColumns& identity, int version) {
  Table table = {.oid = stored.oid,
                 .schema = stored.name.schema,
                 .name = stored.name.name,
                 .identity = identity.kind};
  for (const catalog::Column& column : stored.columns) {
    const bool is_listed = published.columns.contains(column.name);
    const bool is_sent =
        column.generated ? is_listed && version >= 180000 : is_listed || published.columns.empty();
    if (!is_sent) continue;
    table.columns.push_back({.name = column.name,
                             .type_oid = column.type_oid,
                             .type_modifier = column.type_modifier,
                             .is_key = identity.kind == proto::ReplicaIdentity::kFull ||
                                       identity.columns.contains(column.name)});
  }
  return table;
}

void PlanCopy(const Table& table, const std::string& filter, TableScan& scan) {
  const catalog::Table& stored = scan.stored;
  std::vector<std::string> names;
  bool needs_query =
      !filter.empty() || table.columns.empty() || stored.kind != catalog::Table::Kind::kOrdinary;
  for (const Column& column : table.columns) {
    names.push_back(pg::QuoteIdentifier(column.name));
    needs_query |= stored.FindColumn(column.name)->generated;
  }
  const std::string columns = absl::StrJoin(names, ", ");
  scan.access = needs_query ? source::Access::kQuery : source::Access::kCopy;
  scan.copy_sql =
      needs_query
          ? absl::StrFormat("COPY (SELECT %s FROM %s t%s) TO STDOUT", columns,
                            source::RowsSql(stored), filter.empty() ? "" : " WHERE " + filter)
          : absl::StrFormat("COPY %s (%s) TO STDOUT", stored.name.Quoted(), columns);
}

}  // namespace

absl::StatusOr<Transaction> TakeSnapshot(pg::Connection& source, const pg::ConnectOptions& connect,
                                         const std::string& publication,
                                         const std::shared_ptr<TableRegistry>& tables,
                                         ColumnTypes& types) {
  ASSIGN_OR_RETURN(source::Snapshot snapshot,
                   source::TakeSnapshotWithPosition(connect, connect.stop));
  ASSIGN_OR_RETURN(const auto published, source::ListPublishedTables(snapshot.holder, publication,
                                                                     source::Reader::kConsumer));
  const std::vector<Oid> oids = Collect(published, &source::PublishedTable::oid);
  ASSIGN_OR_RETURN(
      auto stored,
      catalog::DescribeTables(snapshot.holder, Collect(published, &source::PublishedTable::name)));
  ASSIGN_OR_RETURN(auto identities, ReadIdentities(snapshot.holder, oids));
  ASSIGN_OR_RETURN(const pg::Result size, snapshot.holder.Query(R"(
      SELECT sum(greatest(relpages, 0)) * current_setting('block_size')::int
      FROM pg_class WHERE oid = ANY ($1))",
                                                                {pg::ArrayLiteral(oids)}));

  std::vector<TableScan> scans;
  for (const source::PublishedTable& entry : published) {
    TableScan& scan = scans.emplace_back(TableScan{.stored = std::move(stored[entry.name])});
    Table table = AsPublished(scan.stored, entry, identities[entry.oid], source.server_version());
    RETURN_IF_ERROR(types.Describe(source, table));
    PlanCopy(table, entry.row_filter, scan);
    scan.table = &tables->Get(tables->Intern(std::move(table)));
  }
  // A later transaction may commit exactly at the snapshot's LSN, so the snapshot's `commit_lsn` is
  // one byte earlier.
  const Lsn position = snapshot.position;
  return Transaction{.commit_lsn = Lsn(position.value() - 1),
                     .end_lsn = position,
                     .commit_time = absl::InfinitePast(),
                     .changes = std::make_shared<SnapshotRows>(
                         std::move(snapshot), std::move(scans), tables, size.front().Int(0)),
                     .is_snapshot = true};
}

}  // namespace pgbarge::cdc
