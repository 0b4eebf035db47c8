#include "lib/cdc/consume/state.h"

#include "lib/base/status.h"
#include "lib/capture/json.h"

namespace pgbarge::cdc {
namespace {

using capture::Json;

constexpr int kStateFormat = 1;

ConsumerState FromJson(const Json& json) {
  ConsumerState state = {.publication = json.at("publication"),
                         .publication_oid = json.at("oid"),
                         .publication_xmin = json.at("xmin"),
                         .ddl = json.at("ddl"),
                         .capture_table = json.at("capture_table"),
                         .capture_lsn = Lsn(json.at("capture_lsn").get<uint64_t>()),
                         .position = Lsn(json.at("position").get<uint64_t>()),
                         .owes_snapshot = json.at("owes_snapshot"),
                         .pending = json.at("pending").get<std::map<Oid, Sync>>(),
                         .left_out = json.at("left_out").get<std::set<Oid>>()};
  for (const Json& row : json.at("members"))
    state.members.push_back({row.at(0), row.at(1), row.at(2)});
  for (const Json& row : json.at("tables")) {
    state.tables[row.at(0)] = {.name = {row.at(1), row.at(2)},
                               .signature = row.at(3),
                               .sent_as = row.at(4),
                               .member = row.at(5),
                               .toast = row.at(6)};
  }
  for (const Json& row : json.at("former_names"))
    state.former_names.push_back({{row.at(0), row.at(1)}, row.at(2)});
  return state;
}

}  // namespace

absl::StatusOr<ConsumerState> ConsumerState::Parse(absl::string_view text) {
  const Json json = capture::ParseJson(text).value_or(Json());
  if (capture::OidOf(json, "format") > kStateFormat)
    return Refusal("a newer pgbarge has written it", "Upgrade this one.");
  try {
    return FromJson(json);
  } catch (const Json::exception&) {
    return Refusal("it is damaged", kStartAfresh);
  }
}

std::string ConsumerState::ToString() const {
  Json json = {{"format", kStateFormat},
               {"publication", publication},
               {"oid", publication_oid},
               {"xmin", publication_xmin},
               {"ddl", ddl},
               {"capture_table", capture_table},
               {"capture_lsn", capture_lsn.value()},
               {"position", position.value()},
               {"owes_snapshot", owes_snapshot},
               {"pending", pending},
               {"left_out", left_out},
               {"members", Json::array()},
               {"tables", Json::array()},
               {"former_names", Json::array()}};
  for (const source::PublishedObject& member : members)
    json["members"].push_back({member.oid, member.object_oid, member.name});
  for (const auto& [oid, table] : tables) {
    json["tables"].push_back({oid, table.name.schema, table.name.name, table.signature,
                              table.sent_as, table.member, table.toast});
  }
  for (const auto& [name, oid] : former_names)
    json["former_names"].push_back({name.schema, name.name, oid});
  return capture::JsonText(json);
}

}  // namespace pgbarge::cdc
