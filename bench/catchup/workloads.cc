#include "bench/catchup/workloads.h"

#include <algorithm>
#include <array>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cmd/cli/text.h"
#include "lib/base/byte_size.h"

namespace pgbarge::bench {
namespace {

using cli::Count;

constexpr const char* kValues =
    "g::bigint, g / 7.0::float8, md5(g::text), timestamptz '2026-01-01' - g * interval '13 s'";
constexpr const char* kLargeValues =
    "g::bigint, g || (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 3200) i)";
constexpr uint64_t kRowBytes = 90;
constexpr uint64_t kKeyBytes = 23;

std::string Table(absl::string_view name, bool has_key) {
  return absl::StrFormat(
      "CREATE TABLE %s (id bigint %s, val float8, payload text, ts timestamptz);", name,
      has_key ? "PRIMARY KEY" : "");
}

// In a FROM clause, the series would be stored first.
std::string Select(absl::string_view values, uint64_t last, uint64_t first = 1, uint64_t step = 1) {
  return absl::StrFormat("SELECT %s FROM (SELECT generate_series(%d, %d, %d) g) numbers", values,
                         first, last, step);
}

std::string Loop(uint64_t count, absl::string_view body) {
  return absl::StrFormat("DO $$ BEGIN FOR g IN 1..%d LOOP %s END LOOP; END $$", count, body);
}

Workload Bulk(uint64_t rows, bool has_key) {
  return {.title = absl::StrFormat("One COPY of %s, %s a key", Count(rows, "row"),
                                   has_key ? "with" : "without"),
          .schema = Table("bench_copy", has_key),
          .changes = rows,
          .table_bytes = rows * (kRowBytes + (has_key ? kKeyBytes : 0)),
          .inserts = {{"bench_copy", Select(kValues, rows)}}};
}

Workload Small(uint64_t rows) {
  Workload workload = Bulk(rows, /*has_key=*/true);
  workload.title = Count(rows, "transaction") + " of one insert";
  workload.transactions =
      Loop(rows, absl::StrFormat("INSERT INTO bench_copy SELECT %s; COMMIT;", kValues));
  return workload;
}

Workload TpcB(uint64_t rows) {
  const uint64_t count = (rows + 3) / 4;
  const uint64_t scale = std::clamp<uint64_t>(count / 15'000, 1, 10);
  Workload workload = {.title = absl::StrCat(Count(count, "TPC-B transaction"), " on ",
                                             Count(scale * 100'000, "account")),
                       .schema = BankSchema(scale),
                       .changes = 4 * count,
                       .table_bytes = scale * 16 * kMiB + count * 300};
  std::string body;
  std::string history;
  const auto pay = [&](const char* table, char letter, const char* number, uint64_t size) {
    const std::string id = absl::StrFormat("abs(%s %% %d) + 1", number, size);
    absl::StrAppendFormat(
        &body, "UPDATE pgbench_%1$s SET %2$cbalance = %2$cbalance + 1 WHERE %2$cid = %3$s;", table,
        letter, id);
    absl::StrAppendFormat(&workload.updates, R"(
        UPDATE pgbench_%1$s SET %2$cbalance = %2$cbalance + sum
        FROM (SELECT %2$cid id, sum(delta) FROM pgbench_history GROUP BY 1 ORDER BY 1) net
        WHERE %2$cid = id;)",
                          table, letter);
    absl::StrAppend(&history, id, ", ");
  };
  pay("tellers", 't', "g", scale * 10);
  pay("branches", 'b', "g", scale);
  pay("accounts", 'a', "hashint4(g)", scale * 100'000);
  history += "1, timestamp '2026-01-01' + g * interval '1 ms', NULL::bpchar";
  workload.inserts = {{"pgbench_history", Select(history, count)}};
  workload.transactions =
      Loop(count, absl::StrCat(body, "INSERT INTO pgbench_history SELECT ", history, "; COMMIT;"));
  return workload;
}

Workload Keyless(uint64_t rows) {
  const uint64_t changes = (rows + 49) / 50;
  return {.title = absl::StrFormat("One update of %s among %s, without a key",
                                   Count(changes, "row"), Count(rows, "row")),
          .schema = absl::StrCat(Table("bench_copy", /*has_key=*/false), "INSERT INTO bench_copy ",
                                 Select(kValues, rows), ";"),
          .changes = changes,
          .table_bytes = rows * kRowBytes,
          .updates = "UPDATE bench_copy SET val = 0 WHERE id % 50 = 1"};
}

Workload Wide(uint64_t rows) {
  std::string columns = "id bigint PRIMARY KEY";
  std::string values = "g::bigint";
  for (int i = 1; i < 100; ++i) {
    absl::StrAppend(&columns, ", c", i, i % 2 == 0 ? " int" : " text");
    absl::StrAppend(&values, ", (g % 1000003 * ", i, i % 2 == 0 ? ")::int" : ")::text");
  }
  return {.title = "One COPY of " + Count(rows, "row") + " of 100 columns",
          .schema = "CREATE TABLE wide (" + columns + ");",
          .changes = rows,
          .table_bytes = rows * 820,
          .inserts = {{"wide", Select(values, rows)}}};
}

Workload Large(uint64_t rows) {
  return {.title = "One COPY of " + Count(rows, "value") + " of 100 kB",
          .schema = "CREATE TABLE large (id bigint PRIMARY KEY, body text);",
          .changes = rows,
          .table_bytes = rows * 110'000,
          .inserts = {{"large", Select(kLargeValues, rows)}}};
}

Workload Tables(uint64_t rows) {
  constexpr uint64_t kTables = 1000;
  Workload workload = {
      .title = Count(rows, "insert") + " into 1,000 tables in turn, 10 to a transaction",
      .changes = rows,
      .table_bytes = rows * (kRowBytes + kKeyBytes) + kTables * 64 * kKiB,
      .transactions = Loop(rows, absl::StrFormat(R"(
          EXECUTE format('INSERT INTO t%%s VALUES ($1, $2, $3, $4)', (g - 1) %% %d + 1) USING %s;
          IF g %% 10 = 0 THEN COMMIT; END IF;)",
                                                 kTables, kValues))};
  for (uint64_t i = 1; i <= kTables; ++i) {
    workload.schema += Table(absl::StrCat("t", i), /*has_key=*/true);
    workload.inserts.push_back({absl::StrCat("t", i), Select(kValues, rows, i, kTables)});
  }
  return workload;
}

Workload Rekey(uint64_t rows) {
  return {.title = "One update of the keys of " + Count(rows, "row"),
          .schema = absl::StrCat(Table("bench_copy", /*has_key=*/true), "INSERT INTO bench_copy ",
                                 Select(kValues, rows), ";"),
          .changes = rows,
          .table_bytes = 2 * rows * (kRowBytes + kKeyBytes),
          .updates = "UPDATE bench_copy SET id = -id"};
}

// Each transaction ships one random order of `existing`, and takes a new one.
Workload Shop(uint64_t rows, uint64_t existing) {
  const uint64_t count = (rows + 1) / 2;
  const auto order = [](const std::string& number) {
    return absl::StrFormat(
        "md5(%1$s::text)::uuid, hashint4(%1$s) & 262143, md5('ticket ' || %1$s), 0, "
        "rpad('', 80, 'n'), timestamptz '2026-01-01' + %1$s * interval '1 s'",
        number);
  };
  const std::string new_order = order(absl::StrFormat("(g + %d)", existing));
  const std::string old_id =
      absl::StrFormat("md5((abs(hashint4(g) %% %d) + 1)::text)::uuid", existing);
  return {.title = absl::StrFormat("%s on %s with four indexes and random keys",
                                   Count(count, "transaction"), Count(existing, "row")),
          .schema = absl::StrCat(R"(
          CREATE TABLE shipment (id uuid, buyer int, ticket text, stage int, note text, at timestamptz);
          INSERT INTO shipment )",
                                 Select(order("g"), existing), R"(;
          ALTER TABLE shipment ADD PRIMARY KEY (id), ADD UNIQUE (ticket);
          CREATE INDEX ON shipment (buyer, at); CREATE INDEX ON shipment (at);)"),
          .changes = 2 * count,
          .table_bytes = (existing + rows) * 350,
          .inserts = {{"shipment", Select(new_order, count)}},
          .updates = absl::StrFormat(R"(
          UPDATE shipment SET stage = stage + count
          FROM (SELECT id, count(*) FROM (%s) ids (id) GROUP BY 1 ORDER BY 1) net
          WHERE shipment.id = ANY (ARRAY[net.id]))",
                                     Select(old_id, count)),
          .transactions =
              Loop(count, absl::StrFormat("UPDATE shipment SET stage = stage + 1 WHERE id = %s;"
                                          "INSERT INTO shipment SELECT %s; COMMIT;",
                                          old_id, new_order))};
}

Workload Indexed(uint64_t rows) { return Shop(rows, (rows * 25 + 3) / 4); }

Workload Cold(uint64_t rows) {
  Workload workload = Shop(rows, (rows * 125 + 1) / 2);
  workload.title += ", on a slow disk";
  workload.has_slow_disk = true;
  return workload;
}

Workload Far(uint64_t rows) {
  Workload workload = Bulk(rows, /*has_key=*/true);
  workload.title += ", from far away";
  workload.round_trip = absl::Milliseconds(140);
  return workload;
}

Workload Writers(uint64_t rows) {
  Workload workload = Large(rows);
  workload.title = Count(rows, "transaction") + " of one value of 100 kB, with --writers=2";
  workload.transactions =
      Loop(rows, absl::StrFormat("INSERT INTO large SELECT %s; COMMIT;", kLargeValues));
  workload.pgbarge_flags = {"--writers=2"};
  return workload;
}

struct Kind {
  absl::string_view name;
  uint64_t usual_rows;
  Workload (*make)(uint64_t rows);
};

constexpr auto kKinds = std::to_array<Kind>(
    {{"bulk", 1'000'000, [](uint64_t rows) { return Bulk(rows, /*has_key=*/true); }},
     {"bulk-nokey", 1'000'000, [](uint64_t rows) { return Bulk(rows, /*has_key=*/false); }},
     {"small", 400'000, &Small},
     {"tpcb", 600'000, &TpcB},
     {"keyless", 100'000, &Keyless},
     {"wide", 100'000, &Wide},
     {"large", 2000, &Large},
     {"tables", 200'000, &Tables},
     {"rekey", 300'000, &Rekey},
     {"indexed", 160'000, &Indexed},
     {"cold", 16'000, &Cold},
     {"far", 1'000'000, &Far},
     {"writers", 2000, &Writers}});

}  // namespace

std::vector<std::string> WorkloadNames() {
  std::vector<std::string> names;
  names.reserve(kKinds.size());
  for (const Kind& kind : kKinds) names.emplace_back(kind.name);
  return names;
}

Workload MakeWorkload(absl::string_view name, std::optional<uint64_t> rows) {
  const Kind& kind = *absl::c_find_if(kKinds, [&](const Kind& one) { return one.name == name; });
  Workload workload = kind.make(rows.value_or(kind.usual_rows));
  workload.name = std::string(name);
  return workload;
}

std::string BankSchema(uint64_t scale) {
  return absl::StrFormat(R"(
      CREATE TABLE pgbench_branches AS
        SELECT g bid, 0 bbalance, NULL::char(88) filler FROM generate_series(1, %1$d) g;
      CREATE TABLE pgbench_tellers AS
        SELECT g tid, (g - 1) / 10 + 1 bid, 0 tbalance, NULL::char(84) filler
        FROM generate_series(1, %1$d * 10) g;
      CREATE TABLE pgbench_accounts AS
        SELECT g aid, (g - 1) / 100000 + 1 bid, 0 abalance, ''::char(84) filler
        FROM generate_series(1, %1$d * 100000) g;
      CREATE TABLE pgbench_history
        (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
      ALTER TABLE pgbench_branches ADD PRIMARY KEY (bid);
      ALTER TABLE pgbench_tellers ADD PRIMARY KEY (tid);
      ALTER TABLE pgbench_accounts ADD PRIMARY KEY (aid);)",
                         scale);
}

uint64_t DiskBytes(const Workload& workload) {
  // Two copies of the tables, their WAL at 1.3 and 1.7 times that, and what a runner spills.
  constexpr uint64_t kEmptyClusters = 256 * kMiB;
  return kEmptyClusters + workload.table_bytes * 13 / 2;
}

}  // namespace pgbarge::bench
