#include "lib/mapping/target_sql.h"

#include <map>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "lib/pg/quote.h"
#include "lib/pg/tokens.h"

namespace pgbarge::mapping {
namespace {

using catalog::TableName;

bool IsName(const pg::Token& token) {
  return token.kind == pg::Token::Kind::kQuotedName ||
         (token.kind == pg::Token::Kind::kWord && !absl::ascii_isdigit(token.text.front()));
}

std::string Printed(const TableName& name) {
  return pg::QuoteIfNeeded(name.schema) + "." + pg::QuoteIfNeeded(name.name);
}

// The tokens of a text, and the edits to it. An index beyond either end gives an empty token.
class SqlText {
 public:
  explicit SqlText(absl::string_view sql) : sql_(sql), tokens_(pg::Tokenize(sql)) {}

  size_t size() const { return tokens_.size(); }
  const pg::Token& operator[](size_t i) const { return i < size() ? tokens_[i] : none_; }

  // The server prints keywords in capitals, and a name that has any in quotes.
  bool Is(size_t i, std::initializer_list<absl::string_view> texts) const {
    return absl::c_linear_search(texts, (*this)[i].text);
  }
  bool IsKeyword(size_t i) const {
    return (*this)[i].kind == pg::Token::Kind::kWord &&
           absl::ascii_isupper(tokens_[i].text.front());
  }

  bool StartsQualifiedName(size_t i) const {
    return IsName((*this)[i]) && Is(i + 1, {"."}) && !Is(i - 1, {"."});
  }
  std::string NameAt(size_t i) const { return pg::NameOf((*this)[i]); }
  TableName QualifiedAt(size_t i) const { return {NameAt(i), NameAt(i + 2)}; }

  void Replace(size_t i, std::string text) { edits_[i] = std::move(text); }

  std::string Edited() const {
    std::string edited;
    const char* copied = sql_.begin();
    for (const auto& [i, text] : edits_) {
      edited.append(copied, tokens_[i].text.begin()).append(text);
      copied = tokens_[i].text.end();
    }
    return edited.append(copied, sql_.end());
  }

 private:
  absl::string_view sql_;
  std::vector<pg::Token> tokens_;
  std::map<size_t, std::string> edits_;
  pg::Token none_;
};

// Where a token stands, as far as that decides what "a.b" means.
enum class Place { kOutsideQuery, kFromItem, kExpression };

std::vector<Place> FindPlaces(const SqlText& text) {
  struct Level {
    bool is_in_query = false;
    bool has_verb = false;  // FROM then begins a list of tables, unlike that of EXTRACT.
    bool is_in_from = false;
  };
  std::vector<Level> levels(1);
  std::vector<Place> places;
  bool expects_table = false;
  for (size_t i = 0; i < text.size(); ++i) {
    Level& level = levels.back();
    const Place usual = level.is_in_query ? Place::kExpression : Place::kOutsideQuery;
    places.push_back(expects_table ? Place::kFromItem : usual);
    if (text.Is(i, {"("})) {
      levels.push_back({level.is_in_query, false, expects_table});
    } else if (text.Is(i, {")"}) && levels.size() > 1) {
      levels.pop_back();
    } else if (text.Is(i, {";"})) {
      level = {};
    } else if (text.Is(i, {"SELECT"}) ||
               (text.Is(i, {"UPDATE", "DELETE"}) && !text.Is(i - 1, {"ON", "FOR"}) &&
                !text.Is(i + 1, {"ON", "OR", "OF"}))) {
      level = {true, true, false};
    } else if (text.Is(i, {"FROM", "USING"}) && level.has_verb && !text.Is(i - 1, {"DISTINCT"})) {
      level.is_in_from = true;
    } else if (text.Is(i, {"WHERE", "GROUP", "ORDER", "HAVING", "WINDOW", "RETURNING"})) {
      level.is_in_from = false;
    }
    const bool begins_item = text.Is(i, {"FROM", "USING", ","}) && !text.Is(i - 1, {"DISTINCT"}) &&
                             levels.back().is_in_from;
    expects_table = begins_item || text.Is(i, {"JOIN", "INTO", "UPDATE"}) ||
                    (expects_table && text.Is(i, {"(", "ONLY", "LATERAL"}));
  }
  return places;
}

// Returns the table of a statement such as CREATE INDEX or ALTER TABLE, or `otherwise`.
TableName SubjectOf(const SqlText& text, const TableName& otherwise) {
  for (size_t i = 1; i < text.size(); ++i) {
    if (text.StartsQualifiedName(i) && text[i].depth == 0 &&
        text.Is(i - 1, {"TABLE", "ONLY", "ON", "on"}))
      return text.QualifiedAt(i);
  }
  return otherwise;
}

class Renamer {
 public:
  Renamer(const TableMapping& mapping, absl::string_view sql, const TableName& table)
      : mapping_(mapping), text_(sql), places_(FindPlaces(text_)), table_(SubjectOf(text_, table)) {
    for (size_t i = 0; i < text_.size(); ++i) {
      if (IsName(text_[i]) && !text_.Is(i + 1, {"."}) && !text_.Is(i - 1, {"SCHEMA"}))
        plain_names_.insert(text_.NameAt(i));
    }
    plain_names_.insert(table_.name);
  }

  // NOLINTNEXTLINE(misc-no-recursion): a literal has no further one.
  std::string Run() {
    qualifiers_[table_.name] = mapping_.TargetName(table_).name;
    std::vector<size_t> of_columns;
    for (size_t i = 0; i < text_.size(); ++i) {
      if (text_.StartsQualifiedName(i)) {
        QualifiesColumn(i) ? of_columns.push_back(i) : RenameQualified(i);
      } else if (text_[i].kind == pg::Token::Kind::kLiteral) {
        RenameInLiteral(i);
      } else if (IsName(text_[i]) && !text_.IsKeyword(i)) {
        RenameUnqualified(i);
      }
    }
    for (const size_t i : of_columns) {
      if (const auto found = qualifiers_.find(text_.NameAt(i)); found != qualifiers_.end())
        Rename(i, found->second);
    }
    return text_.Edited();
  }

 private:
  void Rename(size_t i, const std::string& name) {
    if (name != text_.NameAt(i)) text_.Replace(i, pg::QuoteIfNeeded(name));
  }

  // In a query, "sales.id" may be a column of table sales as well as an object in schema sales.
  bool QualifiesColumn(size_t i) const {
    return places_[i] == Place::kExpression && plain_names_.contains(text_.NameAt(i)) &&
           !text_.Is(i - 1, {":", "COLLATE", "VIEW", "TABLE"}) && !text_.Is(i - 2, {"OPERATOR"}) &&
           !text_.Is(i + 3, {"(", "."});
  }

  void RenameQualified(size_t i) {
    TableName name = text_.QualifiedAt(i);
    // An operator's name is several tokens.
    for (size_t next = i + 3;
         !IsName(text_[i + 2]) && text_[next].text.find_first_of("+-*/<>=~!@#%^&|`?") == 0;
         ++next) {
      absl::StrAppend(&name.name, text_[next].text);
    }
    const bool is_call =
        text_.Is(i + 3, {"("}) && !text_.Is(i - 1, {"TABLE", "ONLY", "REFERENCES", "INTO", "ON"});
    const TableName target = mapping_.TargetName(name, !is_call);
    Rename(i, target.schema);
    if (target.name == name.name) return;
    Rename(i + 2, target.name);
    if (places_[i] != Place::kFromItem || (IsName(text_[i + 3]) && !text_.IsKeyword(i + 3))) return;
    // The columns follow the table to its new name, unless the query has that already.
    if (!plain_names_.contains(target.name)) {
      qualifiers_[name.name] = target.name;
    } else if (!text_.Is(i - 1, {"INTO"})) {
      text_.Replace(i + 2, absl::StrCat(pg::QuoteIfNeeded(target.name), " ", text_[i + 2].text));
      qualifiers_.erase(name.name);
    }
  }

  void RenameUnqualified(size_t i) {
    if (text_.Is(i - 1, {"SCHEMA"})) return Rename(i, mapping_.TargetSchema(text_.NameAt(i)));
    if (text_.Is(i - 1, {"INDEX", "CONSTRAINT"}) || text_.Is(i - 2, {"CLUSTER"}) ||
        (i == 0 && text_.Is(1, {"on"}))) {
      // A constraint that has an index has the name of that. Any other keeps its own.
      const TableName target = mapping_.TargetName({table_.schema, text_.NameAt(i)});
      if (text_.NameAt(i) != table_.name) Rename(i, target.name);
    }
  }

  // NOLINTNEXTLINE(misc-no-recursion): a literal has no further one.
  void RenameInLiteral(size_t i) {
    const absl::string_view literal = text_[i].text;
    const absl::string_view type = text_[i + 3].text;
    if (literal.front() != '\'' || !text_.Is(i + 1, {":"}) || !absl::StartsWith(type, "reg") ||
        text_.Is(i + 4, {"."}))
      return;
    const std::string names =
        absl::StrReplaceAll(literal.substr(1, literal.size() - 2), {{"''", "'"}});
    const std::string before = type == "regnamespace" ? "SCHEMA " : "";
    const std::string prefixed = before + names;
    text_.Replace(i, pg::QuoteLiteral(Renamer(mapping_, prefixed, {}).Run().substr(before.size())));
  }

  const TableMapping& mapping_;
  SqlText text_;
  std::vector<Place> places_;
  TableName table_;
  std::set<std::string> plain_names_;
  std::map<std::string, std::string> qualifiers_;  // The new name for each that qualifies columns.
};

// Whether the parenthesis at `i` opens the columns of a primary key, a unique constraint or a
// unique index.
bool OpensUniqueKey(const SqlText& text, size_t i) {
  return (text.Is(i - 2, {"PRIMARY"}) && text.Is(i - 1, {"KEY"})) || text.Is(i - 1, {"UNIQUE"}) ||
         (text.Is(i - 1, {"DISTINCT"}) && text.Is(i - 3, {"NULLS"})) ||
         (text.Is(i - 2, {"USING"}) && text.Is(0, {"CREATE"}) && text.Is(1, {"UNIQUE"}));
}

std::string WithShares(const TableMapping& mapping, absl::string_view sql, const TableName& table) {
  SqlText text(sql);
  const auto extend = [&](size_t parenthesis, const TableName& of_table, absl::string_view suffix) {
    std::string columns = "(";
    for (const Share& share : mapping.FilledSharesOf(of_table)) {
      absl::StrAppend(&columns, pg::QuoteIfNeeded(share.column), suffix, ", ");
    }
    text.Replace(parenthesis, columns);
  };
  const TableName subject = SubjectOf(text, table);
  size_t foreign_key = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!text.Is(i, {"("}) || text[i].depth > 0) continue;
    if (OpensUniqueKey(text, i)) extend(i, subject, "");
    if (text.Is(i - 3, {"EXCLUDE"})) extend(i, subject, " WITH =");
    if (text.Is(i - 2, {"FOREIGN"}) && text.Is(i - 1, {"KEY"})) foreign_key = i;
    if (foreign_key == 0 || !text.Is(i - 4, {"REFERENCES"})) continue;
    for (const size_t list : {foreign_key, i}) extend(list, text.QualifiedAt(i - 3), "");
  }
  return text.Edited();
}

}  // namespace

std::string TargetSql(const TableMapping& mapping, absl::string_view sql, const TableName& table) {
  const std::string keyed =
      mapping.has_shares() ? WithShares(mapping, sql, table) : std::string(sql);
  return mapping.renames() ? Renamer(mapping, keyed, table).Run() : keyed;
}

std::string TargetIdentity(const TableMapping& mapping, absl::string_view type,
                           absl::string_view identity) {
  constexpr absl::string_view kSchema = "SCHEMA ";
  if (absl::EndsWith(type, "schema"))
    return TargetSql(mapping, absl::StrCat(kSchema, identity)).substr(kSchema.size());
  if (absl::EndsWith(type, "default acl")) {
    return absl::StrReplaceAll(
        TargetSql(mapping, absl::StrReplaceAll(identity, {{" in schema ", " in SCHEMA "}})),
        {{" in SCHEMA ", " in schema "}});
  }
  return TargetSql(mapping, identity);
}

TableName FirstName(absl::string_view sql) {
  const SqlText text(sql);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.StartsQualifiedName(i)) return text.QualifiedAt(i);
  }
  return {};
}

std::string FindRenamedName(const TableMapping& mapping, absl::string_view code,
                            const std::string& own_schema) {
  const std::string unquoted = absl::StrReplaceAll(code, {{"'", " "}, {"$", " "}});
  const SqlText text(unquoted);
  const auto folded = [&](size_t i) {
    return text[i].kind == pg::Token::Kind::kWord ? absl::AsciiStrToLower(text[i].text)
                                                  : text.NameAt(i);
  };
  bool is_in_path = false;
  for (size_t i = 0; i < text.size(); ++i) {
    is_in_path = text[i].Is("search_path") || (is_in_path && !text.Is(i, {";"}));
    if (!IsName(text[i]) || text.Is(i - 1, {"."})) continue;
    if (is_in_path && mapping.TargetSchema(folded(i)) != folded(i))
      return pg::QuoteIfNeeded(folded(i));
    const bool is_qualified = text.StartsQualifiedName(i);
    const TableName name =
        is_qualified ? TableName{folded(i), folded(i + 2)} : TableName{own_schema, folded(i)};
    const TableName target = mapping.TargetName(name);
    // A name without a schema is found by the search path, if it has only followed its schema.
    if (target != (is_qualified ? name : TableName{mapping.TargetSchema(own_schema), name.name}))
      return Printed(name);
  }
  return "";
}

}  // namespace pgbarge::mapping
