#include "runtime/config/reference.h"

#include "runtime/config/keys.h"
#include "utils/text.h"

namespace braid {
namespace {

constexpr const char* kReferenceHead = R"(# Config keys

[configuration.md](configuration.md) says how a config is written, and which keys go together.
`braid schema --markdown` prints this page.
)";

// Creates missing parent sections.
Json& place_in_schema(Json& schema, const std::string& key) {
  Json* place = &schema;
  std::istringstream parts(key);
  for (std::string part; std::getline(parts, part, '.');) {
    place->update({{"type", "object"}, {"additionalProperties", false}});
    place = &(*place)["properties"][part];
    if (place->is_null()) *place = Json::object();
  }
  return *place;
}

std::string reference_row(const Key& key) {
  const Json value = key.write();
  const std::string text = value.is_string()         ? value.get<std::string>()
                           : value.is_number_float() ? concat(value.get<double>())
                                                     : json_text(value);
  return concat("| `", key.name, "` | ", key.required ? "required" : concat('`', text, '`'), " | ",
                key.description, " | ", key.expected, " |\n");
}

}  // namespace

Json config_schema() {
  Json schema{{kSchemaKey, "http://json-schema.org/draft-07/schema#"},
              {"title", "Braid config"},
              {"allowComments", true},
              {"allowTrailingCommas", true}};
  place_in_schema(schema, kSchemaKey) = {{"type", "string"}};
  Config defaults;
  for (const Key& key : keys_of(defaults)) {
    Json& place = place_in_schema(schema, key.name) = key.schema();
    if (!key.required && key.name != "output") place["default"] = key.write();
  }
  Json& parallel = schema["properties"]["parallel"];
  parallel = {{"anyOf", {parallel, {{"const", "auto"}}}}};
  return schema;
}

std::string config_reference() {
  std::string page = kReferenceHead;
  std::string section;
  Config defaults{.output = "runs/<config's name>"};
  for (const Key& key : keys_of(defaults)) {
    if (const std::string own = key.name.substr(0, key.name.find('.')); own != section) {
      section = own;
      page +=
          concat("\n## ", section, "\n\n| Key | Default | Meaning | Takes |\n|---|---|---|---|\n");
    }
    page += reference_row(key);
  }
  return page;
}

}  // namespace braid
