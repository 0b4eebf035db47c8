#include "lib/cdc/consume/table_sync.h"

#include <atomic>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/base/big_endian.h"
#include "lib/base/byte_size.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/source/publications.h"
#include "lib/source/snapshot.h"

namespace pgbarge::cdc {

struct TableScan {
  catalog::Table stored;
  const Table* table = nullptr;
  source::Access access = source::Access::kQuery;
  std::string copy_sql;
  Sync sync = Sync::kSnapshot;
  uint64_t bytes = 0;
  std::optional<spool::Range> lines;  // Set once they have been read ahead.
};

namespace {

// Selects each table's replica identity and its key columns, as pgoutput would report them.
constexpr const char* kIdentitySql = R"(
    SELECT c.oid, relreplident, attname FROM pg_class c
    LEFT JOIN pg_index ON indrelid = c.oid AND indisvalid AND indimmediate
        AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
    LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY (indkey[0:indnkeyatts - 1])
    WHERE c.oid = ANY ($1))";

// Selects the bytes that each of the tables $1 has on disk, without its indexes.
constexpr const char* kSizesSql = R"(
    SELECT root, sum(pg_relation_size(oid) + coalesce(pg_relation_size(reltoastrelid), 0))
    FROM unnest($1::oid[]) root, pg_class
    WHERE oid = ANY (root || ARRAY(SELECT relid::oid FROM pg_partition_tree(root))) GROUP BY 1)";

// A snapshot's LSN is the end of a running-transactions record, which has at least 50 bytes. The
// parts take their LSNs from within it, so there must be fewer. A table of at least a twentieth of
// the whole is a part by itself, and smaller ones are joined up to that, which gives at most 41.
constexpr uint64_t kPartsBySize = 20;
constexpr uint64_t kSmallestPart = 256 * kKiB;

struct IdentityColumns {
  proto::ReplicaIdentity kind = proto::ReplicaIdentity::kDefault;
  std::set<std::string> columns;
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

absl::StatusOr<std::vector<TableScan>> PlanScans(pg::Connection& holder, const SyncRequest& request,
                                                 TableRegistry& tables, ColumnTypes& types) {
  ASSIGN_OR_RETURN(auto published, source::ListPublishedTables(holder, request.publication,
                                                               source::Reader::kConsumer));
  std::erase_if(published, [&](const source::PublishedTable& table) {
    return request.is_snapshot
               ? request.leaves_out_outbox && table.name.schema == catalog::kOutboxSchema
               : !request.tables.contains(table.oid);
  });
  const std::vector<Oid> oids = Collect(published, &source::PublishedTable::oid);
  ASSIGN_OR_RETURN(auto stored, catalog::DescribeTables(
                                    holder, Collect(published, &source::PublishedTable::name)));
  ASSIGN_OR_RETURN(auto identities, ReadIdentities(holder, oids));
  ASSIGN_OR_RETURN(const pg::Result sizes, holder.Query(kSizesSql, {pg::ArrayLiteral(oids)}));
  std::map<Oid, uint64_t> bytes;
  for (const pg::Row row : sizes.rows()) bytes[row.ObjectId(0)] = row.Int(1);

  std::vector<TableScan> scans;
  for (const source::PublishedTable& entry : published) {
    TableScan& scan = scans.emplace_back(
        TableScan{.stored = std::move(stored[entry.name]),
                  .sync = request.is_snapshot ? Sync::kSnapshot : request.tables.at(entry.oid),
                  .bytes = bytes[entry.oid]});
    Table table = AsPublished(scan.stored, entry, identities[entry.oid], holder.server_version());
    RETURN_IF_ERROR(types.Describe(holder, table));
    PlanCopy(table, entry.row_filter, scan);
    scan.table = &tables.Get(tables.Intern(std::move(table)));
  }
  return scans;
}

std::vector<std::vector<TableScan>> SplitScans(std::vector<TableScan> scans, bool in_parts) {
  uint64_t total = 0;
  for (const TableScan& scan : scans) total += scan.bytes;
  const uint64_t limit = std::max(kSmallestPart, total / kPartsBySize + 1);
  std::vector<std::vector<TableScan>> parts(1);
  uint64_t bytes = 0;
  for (TableScan& scan : scans) {
    if (in_parts && !parts.back().empty() && std::max(bytes, scan.bytes) >= limit) {
      parts.emplace_back();
      bytes = 0;
    }
    bytes += scan.bytes;
    parts.back().push_back(std::move(scan));
  }
  return parts;
}

}  // namespace

class SyncRows : public Changes {
 public:
  SyncRows(std::shared_ptr<const source::Snapshot> snapshot, std::vector<TableScan> scans,
           std::shared_ptr<const TableRegistry> tables, bool truncates)
      : snapshot_(std::move(snapshot)),
        scans_(std::move(scans)),
        tables_(std::move(tables)),
        truncates_(truncates) {}

  absl::Status ReadAhead(spool::Spool& spool) {
    spool::Log log(spool);
    std::optional<pg::Connection> source;
    for (TableScan& scan : scans_) {
      RETURN_IF_ERROR(Read(source, scan, [&](absl::string_view line) {
        log.Append(line);
        return spool.SpillExcess();
      }));
      scan.lines = log.TakeAppended();
    }
    snapshot_ = nullptr;
    return absl::OkStatus();
  }

  absl::Status ForEach(Visitor visit) const override {
    std::optional<pg::Connection> source;
    std::string message;
    for (const TableScan& scan : scans_) {
      if (truncates_) {
        RETURN_IF_ERROR(visit(
            {.kind = Change::Kind::kTruncate, .truncated = {&scan.table, 1}, .sync = scan.sync}));
      }
      Change change = {.kind = Change::Kind::kInsert, .table = scan.table, .sync = scan.sync};
      const auto visit_line = [&](absl::string_view line) {
        ASSIGN_OR_RETURN(change.new_row, ToTuple(line, *scan.table, message));
        return visit(change);
      };
      RETURN_IF_ERROR(scan.lines ? scan.lines->ForEach(visit_line)
                                 : Read(source, scan, visit_line));
    }
    return absl::OkStatus();
  }

  uint64_t byte_size() const override {
    uint64_t bytes = 0;
    for (const TableScan& scan : scans_) bytes += scan.bytes;
    return bytes;
  }

  mutable std::atomic<int> reader_pid = 0;
  mutable std::atomic<bool> has_failed_to_read = false;

 private:
  // Visits each line of a table's COPY. Opens `source` if it is not open yet.
  absl::Status Read(std::optional<pg::Connection>& source, const TableScan& scan,
                    absl::FunctionRef<absl::Status(absl::string_view)> visit) const {
    absl::Status visited;
    const auto copy = [&] {
      if (!source) {
        ASSIGN_OR_RETURN(source, pg::Connection::Open(snapshot_->access.connect));
        reader_pid = source->session().pid;
      }
      RETURN_IF_ERROR(
          source::BeginReading(*source, snapshot_->access.id, scan.stored, scan.access));
      RETURN_IF_ERROR(source->CopyOut(scan.copy_sql, [&](absl::string_view line) {
        RETURN_IF_ERROR(CheckStop(source->stop()));
        return visited = visit(line);
      }));
      return source->Run("ROLLBACK");
    };
    const absl::Status read = copy();
    RETURN_IF_ERROR(visited);
    has_failed_to_read = !read.ok();
    return WithHint(
        Annotate(read, "could not read the rows of table " + scan.stored.name.ToString()),
        pg::SqlState(read) == pg::sqlstate::kInsufficientPrivilege
            ? "Grant the role SELECT on the table, and BYPASSRLS if that has row-level security."
            : "They are read again, at the latest at the next start.");
  }

  std::shared_ptr<const source::Snapshot> snapshot_;
  std::vector<TableScan> scans_;
  std::shared_ptr<const TableRegistry> tables_;
  bool truncates_;
};

absl::Status SyncPart::ReadAhead(spool::Spool& spool) const { return rows->ReadAhead(spool); }

int SyncPart::reader_pid() const { return rows->reader_pid; }
bool SyncPart::has_failed_to_read() const { return rows->has_failed_to_read; }

absl::StatusOr<std::vector<SyncPart>> PlanSync(const SyncRequest& request,
                                               const std::shared_ptr<TableRegistry>& tables,
                                               ColumnTypes& types) {
  ASSIGN_OR_RETURN(source::Snapshot taken,
                   source::TakeSnapshotWithPosition(request.connect, request.give_up));
  taken.holder.set_stop(request.give_up);
  ASSIGN_OR_RETURN(std::vector<TableScan> scans, PlanScans(taken.holder, request, *tables, types));
  const auto snapshot = std::make_shared<source::Snapshot>(std::move(taken));
  std::vector<std::vector<TableScan>> split = SplitScans(std::move(scans), request.in_parts);
  std::vector<SyncPart> parts(split.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    SyncPart& part = parts[i];
    part.tables = Collect(split[i], [](const TableScan& scan) { return scan.stored.oid; });
    part.rows =
        std::make_shared<SyncRows>(snapshot, std::move(split[i]), tables, request.truncates);
    // A later transaction may commit exactly at the snapshot's LSN, so each `commit_lsn` is below
    // it.
    const Lsn commit_lsn(snapshot->position.value() - parts.size() + i);
    const bool is_snapshot = request.is_snapshot && i == 0;
    part.transaction = {.commit_lsn = commit_lsn,
                        .end_lsn = commit_lsn + 1,
                        .commit_time = absl::InfinitePast(),
                        .changes = part.rows,
                        .is_snapshot = is_snapshot,
                        .is_table_sync = !is_snapshot,
                        .more_follow = i + 1 < parts.size()};
  }
  return parts;
}

}  // namespace pgbarge::cdc
