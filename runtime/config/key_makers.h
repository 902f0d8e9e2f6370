#pragma once

#include "runtime/config/keys.h"
#include "runtime/config/list_types.h"

// Helpers for declaring config keys.
namespace braid::value_types {

inline constexpr Integer kWidth{1, kMaxRowWidth};
inline constexpr Integer kSmallCount{1, kMaxParallelSize};
inline constexpr Integer kStepCount{1, kMaxSteps};
inline constexpr Integer kStepCountOrZero{0, kStepCount.max};

template <class Field, class Type>
Key key(const char* name, Field& field, const Type& type) {
  const auto read = [&field, type](const Json& json) {
    const auto value = read_coerced(type, json);
    if (value) field = *value;
    return value.has_value();
  };
  return {name, type.expected(), read, [&field, type] { return type.write(field); }};
}

template <class Field, class Type>
Key key(const char* name, Field& field, const Type& type, const char* description) {
  Key entry = key(name, field, type);
  entry.description = description;
  entry.schema = [type, description] { return with_description(type.schema(), description); };
  return entry;
}

template <class Field, class Type, class... Doc>
Key nullable(const char* name, std::optional<Field>& field, const Type& type, Doc... description) {
  return key(name, field, OrNull<Type>{type}, description...);
}

template <class Enum>
Key choice(const char* name, Enum& field, std::initializer_list<std::string> names,
           const char* description) {
  return key(name, field, Choice<Enum>{names}, description);
}

inline Key required(Key entry) {
  entry.required = true;
  return entry;
}

}  // namespace braid::value_types
