#include "lib/pg/quote.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace pgbarge::pg {

std::string QuoteIdentifier(absl::string_view name) {
  return absl::StrCat("\"", absl::StrReplaceAll(name, {{"\"", "\"\""}}), "\"");
}

std::string QuoteIfNeeded(absl::string_view name) {
  // The keywords of PostgreSQL 18 that are reserved in any way.
  constexpr absl::string_view kKeywords =
      " all analyse analyze and any array as asc asymmetric authorization between bigint binary "
      "bit boolean both case cast char character check coalesce collate collation column "
      "concurrently constraint create cross current_catalog current_date current_role "
      "current_schema current_time current_timestamp current_user dec decimal default deferrable "
      "desc distinct do else end except exists extract false fetch float for foreign freeze from "
      "full grant greatest group grouping having ilike in initially inner inout int integer "
      "intersect interval into is isnull join json json_array json_arrayagg json_exists "
      "json_object json_objectagg json_query json_scalar json_serialize json_table json_value "
      "lateral leading least left like limit localtime localtimestamp merge_action national "
      "natural nchar none normalize not notnull null nullif numeric offset on only or order out "
      "outer overlaps overlay placing position precision primary real references returning right "
      "row select session_user setof similar smallint some substring symmetric system_user table "
      "tablesample then time timestamp to trailing treat trim true union unique user using values "
      "varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement "
      "xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable ";
  const bool is_plain =
      !name.empty() && !absl::ascii_isdigit(name.front()) && absl::c_all_of(name, [](char c) {
        return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '_';
      });
  return is_plain && !absl::StrContains(kKeywords, absl::StrCat(" ", name, " "))
             ? std::string(name)
             : QuoteIdentifier(name);
}

std::string QuoteLiteral(absl::string_view text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "''"}}), "'");
}

std::string QuoteArrayElement(absl::string_view text) {
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\"", "\\\""}, {"\\", "\\\\"}}), "\"");
}

}  // namespace pgbarge::pg
