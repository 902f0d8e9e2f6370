#include "runtime/config/value_types.h"

#include <cmath>

#include "utils/files.h"

namespace braid::value_types {

Json coerce(const std::string& text) {
  std::string lower = lower_case(text);
  if (lower.starts_with('.')) lower.insert(0, 1, '0');
  const Json bare = parse_shallow(lower);
  return bare.is_number() || bare.is_boolean() ? bare : Json(lower);
}

Json or_null(const Json& schema) { return {{"anyOf", {schema, {{"type", "null"}}}}}; }

Json with_description(Json schema, std::string description) {
  for (size_t close = 0; (close = description.find("](")) != std::string::npos;) {
    description.erase(close, description.find(')', close) + 1 - close);
    description.erase(description.rfind('[', close), 1);
  }
  schema["description"] = description;
  return schema;
}

Json Integer::schema() const { return {{"type", "integer"}, {"minimum", min}, {"maximum", max}}; }

std::optional<int64_t> Integer::read(const Json& json) const {
  if (json.is_number_float()) {  // as in 1e5
    const auto number = json.get<double>();
    if (number != std::trunc(number) || std::abs(number) > 0x1p53) return {};
    return read(static_cast<int64_t>(number));
  }
  // An unsigned number past int64 wraps to a negative one, which no key takes.
  if (!json.is_number() || json.get<int64_t>() < min || json.get<int64_t>() > max) return {};
  return json.get<int64_t>();
}

Json Real::schema() const {
  return {{"type", "number"}, {"minimum", min}, {read(max) ? "maximum" : "exclusiveMaximum", max}};
}

std::optional<double> Real::read(const Json& json) const {
  if (!json.is_number()) return {};
  const auto number = json.get<double>();
  if (number >= min && number <= max && (accepts == nullptr || accepts(number))) return number;
  return {};
}

Json Text::schema() { return {{"type", "string"}, {"minLength", 1}, {"maxLength", kLongest}}; }

std::optional<std::string> Text::read(const Json& json) {
  if (!json.is_string()) return {};
  auto text = json.get<std::string>();
  if (text.size() > kLongest)
    throw InputError(excerpt(text), " has over ", with_commas(kLongest), " bytes");
  if (text.empty() || text.find('\0') != std::string::npos) return {};
  return text;
}

std::optional<std::string> Path::read(const Json& json) {
  const std::optional<std::string> text = Text::read(json);
  return text ? std::optional(expand_user(*text)) : text;
}

}  // namespace braid::value_types
