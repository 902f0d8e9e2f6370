#pragma once

#include "runtime/config/keys.h"
#include "runtime/config/value_types.h"

// What the table of keys is written with.
namespace braid::value_types {

// Text that is not right as it stands may be right in lower case, or as a number such as .5.
template <class Type>
auto read_as_meant(const Type& type, const Json& json) {
  auto as_it_stands = type.read(json);
  if (as_it_stands || !json.is_string()) return as_it_stands;
  std::string text = lower_case(json.get<std::string>());
  if (text.starts_with('.')) text.insert(0, 1, '0');
  const Json bare = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return type.read(bare.is_number() || bare.is_boolean() ? bare : Json(text));
}

template <class Field, class Type>
Key key(const char* name, Field& field, const Type& type) {
  const auto read = [&field, type](const Json& json) {
    const auto value = read_as_meant(type, json);
    if (value) field = *value;
    return value.has_value();
  };
  return {name, type.expected(), read, [&field, type] { return type.write(field); }};
}

template <class Field, class Type>
Key nullable(const char* name, std::optional<Field>& field, const Type& type) {
  return key(name, field, OrNull<Type>{type});
}

template <class Enum>
Key choice(const char* name, Enum& field, std::initializer_list<std::string> names) {
  return key(name, field, Choice<Enum>{names});
}

inline Key required(Key entry) {
  entry.required = true;
  return entry;
}

}  // namespace braid::value_types
