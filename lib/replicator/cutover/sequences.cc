#include "lib/replicator/cutover/sequences.h"

#include <algorithm>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/mapping/target_sql.h"

namespace pgbarge::replicator {
namespace {

// Each sequence stays locked until the commit, and the server's lock table is shared with the
// application.
constexpr size_t kSequencesPerStatement = 100;

constexpr const char* kListSql = R"(
    SELECT c.oid, c.oid::regclass, refobjid::regclass || '.' || quote_ident(attname), refobjid,
           seqincrement, seqmin, seqmax, seqcycle,
           has_schema_privilege(relnamespace, 'USAGE')
               AND has_sequence_privilege(seqrelid, 'SELECT')
               AND (NOT $1 OR has_sequence_privilege(seqrelid, 'UPDATE'))
    FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid
    LEFT JOIN pg_depend ON classid = c.tableoid AND objid = c.oid AND refclassid = c.tableoid
    LEFT JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
    WHERE relpersistence <> 't' AND relnamespace IS DISTINCT FROM to_regnamespace('pgbarge')
    ORDER BY c.oid)";

// Wide enough for any gap times any increment.
using Wide = __int128;

}  // namespace

absl::StatusOr<std::vector<Sequences::Sequence>> Sequences::List(pg::Connection& server,
                                                                 bool for_writing) {
  ASSIGN_OR_RETURN(const pg::Result result, server.Query(kListSql, {for_writing ? "t" : "f"}));
  return Collect(result.rows(), [](pg::Row row) {
    return Sequence{row.ObjectId(0), row.Text(1), row.Text(2), row.ObjectId(3), row.Int(4),
                    row.Int(5),      row.Int(6),  row.Bool(7), row.Bool(8)};
  });
}

absl::StatusOr<Sequences> Sequences::Pair(pg::Connection& source, pg::Connection& target,
                                          const mapping::TableMapping& mapping,
                                          const std::set<Oid>& ignored, Findings& findings) {
  ASSIGN_OR_RETURN(const std::vector<Sequence> on_source, List(source, /*for_writing=*/false));
  ASSIGN_OR_RETURN(const std::vector<Sequence> on_target, List(target, /*for_writing=*/true));
  std::map<std::string, const Sequence*> by_name;
  std::map<std::string, const Sequence*> by_owner;
  for (const Sequence& sequence : on_target) {
    by_name[sequence.name] = &sequence;
    if (!sequence.owner.empty()) by_owner[sequence.owner] = &sequence;
  }
  Sequences sequences;
  for (const Sequence& sequence : on_source) {
    const std::string owner = mapping::TargetSql(mapping, sequence.owner);
    const Sequence* counterpart = by_name[mapping::TargetSql(mapping, sequence.name)];
    if (const Sequence* of_column = by_owner[owner];
        of_column != nullptr && (counterpart == nullptr || counterpart->owner != owner)) {
      counterpart = of_column;
    }
    if (counterpart != nullptr && counterpart->is_usable && sequence.is_usable) {
      sequences.pairs_.emplace_back(sequence, *counterpart);
    } else if (!ignored.contains(sequence.table) && !ignored.contains(sequence.oid)) {
      findings.Warn(
          "sequence_not_carried", sequence.name,
          absl::StrFormat(
              "sequence %s cannot be copied, as %s", sequence.name,
              counterpart == nullptr ? "the target lacks it" : "the role lacks a privilege"),
          counterpart == nullptr
              ? "Create it on the target."
              : absl::StrFormat("Grant it SELECT on the source's %s, and SELECT and UPDATE on the "
                                "target's %s.",
                                sequence.name, counterpart->name));
    }
  }
  return sequences;
}

absl::StatusOr<std::vector<Sequences::Value>> Sequences::Read(
    pg::Connection& server, bool is_source, const std::vector<size_t>& indexes) const {
  std::vector<Value> values(size());
  for (size_t first = 0; first < indexes.size(); first += kSequencesPerStatement) {
    std::vector<std::string> selects;
    for (const size_t i : absl::MakeSpan(indexes).subspan(first, kSequencesPerStatement)) {
      selects.push_back(absl::StrFormat("SELECT %d, last_value, is_called FROM %s", i,
                                        (is_source ? pairs_[i].first : pairs_[i].second).name));
    }
    ASSIGN_OR_RETURN(const pg::Result result,
                     server.Execute(absl::StrJoin(selects, " UNION ALL ")));
    for (const pg::Row row : result.rows()) values[row.Int(0)] = {row.Int(1), row.Bool(2)};
  }
  return values;
}

absl::StatusOr<std::vector<Sequences::Value>> Sequences::ReadSource(pg::Connection& source) const {
  std::vector<size_t> all(size());
  absl::c_iota(all, 0);
  return Annotate(Read(source, /*is_source=*/true, all), "could not read the source's sequences");
}

absl::Status Sequences::Write(pg::Connection& target, const std::vector<Value>& values,
                              uint64_t gap, const std::vector<Value>& written) const {
  std::vector<size_t> moved;
  for (size_t i = 0; i < size(); ++i) {
    if (written.empty() || written[i] != values[i]) moved.push_back(i);
  }
  ASSIGN_OR_RETURN(const std::vector<Value> present, Read(target, /*is_source=*/false, moved));
  std::vector<std::string> rows;
  for (const size_t i : moved) {
    const Sequence& sequence = pairs_[i].second;
    const Wide last = values[i].last + Wide{sequence.cycles ? 0 : gap} * sequence.increment;
    if (last < sequence.min || last > sequence.max) {
      return Refusal(absl::StrFormat("sequence %s is at %d, which with a gap of %d is beyond its "
                                     "limits on the target",
                                     sequence.name, values[i].last, gap),
                     "Widen its limits there, or lower --sequence-gap.");
    }
    const Wide lead = sequence.increment > 0 ? present[i].last - last : last - present[i].last;
    if (present[i].is_called && !sequence.cycles && lead >= 0) continue;
    rows.push_back(absl::StrFormat("('%d', '%d', %s)", sequence.oid, static_cast<int64_t>(last),
                                   values[i].is_called ? "true" : "false"));
  }
  for (size_t first = 0; first < rows.size(); first += kSequencesPerStatement) {
    // A transaction ID makes the commit wait for the disk.
    RETURN_IF_ERROR(Annotate(
        target.Run(absl::StrFormat(
            R"(
            SET LOCAL search_path = '';
            SELECT setval(name::oid, last::int8, is_called), pg_current_xact_id()
            FROM (VALUES %s) given (name, last, is_called))",
            absl::StrJoin(absl::MakeSpan(rows).subspan(first, kSequencesPerStatement), ", "))),
        "could not set the target's sequences"));
  }
  return absl::OkStatus();
}

std::vector<std::string> Sequences::Moved(const std::vector<Value>& before,
                                          const std::vector<Value>& after) const {
  std::vector<std::string> names;
  for (size_t i = 0; i < size(); ++i) {
    if (before[i] != after[i]) names.push_back(pairs_[i].first.name);
  }
  return names;
}

}  // namespace pgbarge::replicator
