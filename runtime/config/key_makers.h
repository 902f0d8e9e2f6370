#pragma once

#include "runtime/config/keys.h"
#include "runtime/config/list_types.h"

// What the table of keys is written with.
namespace braid::value_types {

inline constexpr Integer kWidth{1, kWidestRow};
inline constexpr Integer kSmallCount{1, kLargestAxis};
inline constexpr Integer kStepCount{1, kMostSteps};
inline constexpr Integer kStepCountOrZero{0, kStepCount.most};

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
Key key(const char* name, Field& field, const Type& type, const char* meaning) {
  Key entry = key(name, field, type);
  entry.meaning = meaning;
  entry.schema = [type, meaning] { return described(type.schema(), meaning); };
  return entry;
}

template <class Field, class Type, class... Meaning>
Key nullable(const char* name, std::optional<Field>& field, const Type& type, Meaning... meaning) {
  return key(name, field, OrNull<Type>{type}, meaning...);
}

template <class Enum>
Key choice(const char* name, Enum& field, std::initializer_list<std::string> names,
           const char* meaning) {
  return key(name, field, Choice<Enum>{names}, meaning);
}

inline Key required(Key entry) {
  entry.required = true;
  return entry;
}

}  // namespace braid::value_types
