#include "lib/ddl/description.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "lib/pg/quote.h"
#include "lib/pg/tokens.h"

namespace pgbarge::ddl {

bool IsKind(const Json& description, std::initializer_list<const char*> kinds) {
  return absl::c_linear_search(kinds, TextOf(description, "kind"));
}

std::string FullName(const Json& description) {
  return TextOf(description, "type") + " " + TextOf(description, "identity");
}

std::string Reference(const Json& description) {
  const std::string type = TextOf(description, "type");
  const std::string identity = TextOf(description, "identity");
  if (IsKind(description, {"column"})) return "COLUMN " + identity;
  if (IsKind(description, {"constraint"})) {
    return absl::StrCat("CONSTRAINT ", QuotedName(description), " ON ",
                        description.contains("table") ? "" : "DOMAIN ",
                        TextOf(description, "parent"));
  }
  if (IsKind(description, {"domain"})) return "DOMAIN " + identity;
  if (type == "user mapping") {
    return "USER MAPPING FOR " + absl::StrReplaceAll(identity, {{" on server ", " SERVER "}});
  }
  const std::string words = absl::StrReplaceAll(type, {{"-", " "}, {" object", ""}});
  return absl::AsciiStrToUpper(words) + " " + identity;
}

std::string QuotedName(const Json& description) {
  return pg::QuoteIdentifier(TextOf(description, "name"));
}

std::string SchemaOf(const Json& description) {
  if (description.contains("schema") || !IsPart(description)) return TextOf(description, "schema");
  const std::string parent = TextOf(description, "parent");
  return pg::NameOf(pg::Tokenize(parent).front());
}

state::ObjectAddress AddressOf(const Json& description) {
  return {OidOf(description, "class"), OidOf(description, "oid"),
          static_cast<int>(OidOf(description, "sub"))};
}

state::StoredObject ToStored(const Json& description, bool is_owed) {
  return {AddressOf(description), FullName(description), capture::JsonText(description), is_owed};
}

Json WithoutNotes(Json description) {
  for (const char* note : {kLeftOut, kOwnPartitions, kSkipped, kPredatesCapture, kAdopted})
    description.erase(note);
  return description;
}

}  // namespace pgbarge::ddl
