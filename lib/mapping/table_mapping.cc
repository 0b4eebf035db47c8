#include "lib/mapping/table_mapping.h"

#include <regex.h>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/collect.h"
#include "lib/base/mutex.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::mapping {
namespace {

using catalog::TableName;

// The server matches by characters, and regexec() here by bytes. So a dot takes all bytes of a
// character of UTF-8.
std::string ForBytes(absl::string_view expression) {
  std::string converted;
  for (size_t i = 0; i < expression.size(); ++i) {
    if (expression[i] == '\\')
      converted += expression[i++];
    else if (expression[i] == '.' && expression.substr(i, 2) != ".*") {
      converted += "([^\x80-\xbf][\x80-\xbf]*)";
      continue;
    }
    converted += expression[i];
  }
  return converted;
}

// As the server shortens a name: to 63 bytes, and not within a character of UTF-8.
std::string Shortened(const std::string& name) {
  size_t size = std::min<size_t>(name.size(), 63);
  while (size < name.size() && (name[size] & 0xC0) == 0x80) --size;
  return name.substr(0, size);
}

// A pattern without a wildcard goes before one that has any.
bool HasWildcard(const Rename& rename) {
  return catalog::FindUnquoted(rename.pattern.text, "*?|") < rename.pattern.text.size();
}

}  // namespace

class TableMapping::State {
 public:
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    for (auto& [text, compiled] : expressions_) regfree(&compiled);
  }

  absl::Status Compile(const catalog::Pattern& pattern) {
    for (const std::string& text : {pattern.schema, pattern.table}) {
      if (text.empty() || expressions_.contains(text)) continue;
      if (regcomp(&expressions_[text], ForBytes(text).c_str(), REG_EXTENDED | REG_NOSUB) == 0)
        continue;
      expressions_.erase(text);
      return absl::InvalidArgumentError(
          absl::StrFormat("pattern %s is an invalid regular expression; put a name that has "
                          "special characters in double quotes",
                          pattern.text));
    }
    return absl::OkStatus();
  }

  std::string TargetSchema(const std::string& schema) const {
    if (absl::StartsWith(schema, "pg_") || schema == "information_schema") return schema;
    for (const Rename& rename : rules.schemas) {
      if (Matches(rename.pattern.table, schema)) return rename.schema;
    }
    return schema;
  }

  TableName TargetTable(const TableName& table) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (names.extension_members.contains(table)) return table;
    for (const Rename& rename : rules.tables) {
      if (!Matches(rename.pattern, table)) continue;
      return {rename.schema.empty() ? TargetSchema(table.schema) : rename.schema,
              rename.name.empty() ? table.name : rename.name};
    }
    return {TargetSchema(table.schema), table.name};
  }

  bool Matches(const catalog::Pattern& pattern, const TableName& table) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return Matches(pattern.table, table.name) &&
           (pattern.schema.empty() ? absl::c_linear_search(names.search_path, table.schema)
                                   : Matches(pattern.schema, table.schema));
  }

  // Whether one of `patterns` matches the table, or one that it is a partition of.
  bool MatchesFamily(const std::vector<catalog::Pattern>& patterns, TableName table) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    // What was learned before and after a rename can form a circle.
    for (size_t left = names.parents.size();; --left) {
      for (const catalog::Pattern& pattern : patterns) {
        if (Matches(pattern, table)) return true;
      }
      if (left == 0 || !names.parents.contains(table)) return false;
      table = names.parents.at(table);
    }
  }

  Flags flags;
  Rules rules;
  mutable Mutex mutex;
  SourceNames names ABSL_GUARDED_BY(mutex);

 private:
  bool Matches(const std::string& expression, const std::string& name) const {
    return regexec(&expressions_.at(expression), name.c_str(), 0, nullptr, 0) == 0;
  }

  std::map<std::string, regex_t> expressions_;
};

TableMapping::TableMapping() : state_(std::make_shared<State>()) {}

absl::StatusOr<TableMapping> TableMapping::Make(const Flags& flags) {
  TableMapping mapping;
  State& state = *mapping.state_;
  state.flags = Normalized(flags);
  ASSIGN_OR_RETURN(state.rules, ParseRules(state.flags));
  for (std::vector<Rename>* renames : {&state.rules.schemas, &state.rules.tables}) {
    absl::c_stable_partition(*renames, std::not_fn(HasWildcard));
    for (auto rename = renames->begin(); rename != renames->end(); ++rename) {
      RETURN_IF_ERROR(state.Compile(rename->pattern));
      if (std::any_of(renames->begin(), rename, [&](const Rename& other) {
            return catalog::AreEquivalent({other.pattern}, {rename->pattern}) &&
                   (other.schema != rename->schema || other.name != rename->name);
          })) {
        return absl::InvalidArgumentError(rename->pattern.text +
                                          " is given two new names; keep one");
      }
    }
  }
  for (const ShareRule& rule : state.rules.shares) {
    for (const catalog::Pattern& pattern : rule.tables) {
      RETURN_IF_ERROR(state.Compile(pattern));
    }
  }
  return mapping;
}

const Flags& TableMapping::flags() const { return state_->flags; }

const Rules& TableMapping::rules() const { return state_->rules; }

void TableMapping::Learn(SourceNames names) const {
  const MutexLock lock(state_->mutex);
  SourceNames& known = state_->names;
  if (!names.search_path.empty()) known.search_path = names.search_path;
  known.tables.merge(names.tables);
  known.extension_members.merge(names.extension_members);
  known.columns.merge(names.columns);
  known.with_column_list.merge(names.with_column_list);
  for (const auto& [part, table] : names.tables_of_parts) known.tables_of_parts[part] = table;
  for (const auto& [partition, parent] : names.parents) known.parents[partition] = parent;
}

std::string TableMapping::TargetSchema(const std::string& schema) const {
  return state_->TargetSchema(schema);
}

TableName TableMapping::TargetTable(const TableName& table) const {
  const MutexLock lock(state_->mutex);
  return state_->TargetTable(table);
}

std::vector<TableName> TableMapping::TargetTables(std::vector<TableName> tables) const {
  for (TableName& table : tables) table = TargetTable(table);
  return tables;
}

TableName TableMapping::TargetName(const TableName& name, bool may_be_relation) const {
  const MutexLock lock(state_->mutex);
  if (state_->names.extension_members.contains(name)) return name;
  if (may_be_relation && state_->names.tables.contains(name)) return state_->TargetTable(name);
  const auto part = state_->names.tables_of_parts.find(name);
  if (!may_be_relation || part == state_->names.tables_of_parts.end())
    return {TargetSchema(name.schema), name.name};
  const std::string& table = part->second.name;
  const TableName target = state_->TargetTable(part->second);
  return {target.schema, absl::StartsWith(name.name, table + "_")
                             ? Shortened(target.name + name.name.substr(table.size()))
                             : name.name};
}

std::vector<Share> TableMapping::SharesOf(const TableName& table) const {
  const MutexLock lock(state_->mutex);
  std::vector<Share> shares;
  if (state_->names.extension_members.contains(table)) return shares;
  for (const ShareRule& rule : rules().shares) {
    if (rule.tables.empty() || state_->MatchesFamily(rule.tables, table))
      shares.push_back(rule.share);
  }
  return shares;
}

std::vector<Share> TableMapping::FilledSharesOf(const TableName& table) const {
  std::vector<Share> filled;
  for (const Share& share : SharesOf(table)) {
    const MutexLock lock(state_->mutex);
    if (state_->names.tables.contains(table) &&
        !state_->names.columns.contains({table, share.column}))
      filled.push_back(share);
  }
  return filled;
}

std::string TableMapping::OwnRowsSql(const TableName& table) const {
  return absl::StrJoin(Collect(SharesOf(table),
                               [](const Share& share) {
                                 return absl::StrCat(pg::QuoteIdentifier(share.column),
                                                     " OPERATOR(pg_catalog.=) ",
                                                     pg::QuoteLiteral(share.value));
                               }),
                       " AND ");
}

bool TableMapping::HasColumnList(const TableName& table) const {
  const MutexLock lock(state_->mutex);
  return state_->names.with_column_list.contains(table);
}

}  // namespace pgbarge::mapping
