#pragma once

#include <optional>

#include "utils/json_text.h"
#include "utils/text.h"

// Value types for config keys. Each has expected() in words, a JSON schema(), a read() that returns
// nothing for a bad value, and a write().
namespace braid::value_types {

// Lower-cases `text`, and parses it as a number (such as .5) or a boolean if it is one.
Json coerce(const std::string& text);

// Retries a refused string after coerce().
template <class Type>
auto read_coerced(const Type& type, const Json& json) {
  auto uncoerced = type.read(json);
  if (uncoerced || !json.is_string()) return uncoerced;
  return type.read(coerce(json.get<std::string>()));
}

Json or_null(const Json& schema);

// Adds `description`, with its Markdown links reduced to their text.
Json with_description(Json schema, std::string description);

struct Integer {
  int64_t min;
  int64_t max;

  std::string expected() const {
    return concat("a whole number from ", min, " to ", with_commas(max));
  }
  Json schema() const;
  std::optional<int64_t> read(const Json& json) const;
  static Json write(int64_t value) { return value; }
};

struct Real {
  const char* range;  // in words
  double min;
  double max;
  bool (*accepts)(double) = nullptr;  // an extra check within the range

  std::string expected() const { return concat("a number ", range); }
  Json schema() const;
  std::optional<double> read(const Json& json) const;
  static Json write(double value) { return value; }
};

// Bounded to normal fp32 values, since the kernels compute in fp32.
inline constexpr Real kPositive{"from 1e-30 to 1e30", 1e-30, 1e30};
inline constexpr Real kNotNegative{"from 0 to 1e30", 0, 1e30};
inline constexpr Real kFraction{"from 0 to less than 1", 0, 1, [](double x) { return x < 1; }};

struct Flag {
  static std::string expected() { return "true or false"; }
  static Json schema() { return {{"type", "boolean"}}; }
  static std::optional<bool> read(const Json& json) {
    return json.is_boolean() ? std::optional(json.get<bool>()) : std::nullopt;
  }
  static Json write(bool value) { return value; }
};

struct Text {
  static constexpr size_t kLongest = 4096;  // Linux's PATH_MAX

  const char* what;

  std::string expected() const { return what; }
  static Json schema();
  static std::optional<std::string> read(const Json& json);
  static Json write(const std::string& value) { return value; }
};

// Expands a leading ~.
struct Path : Text {
  static std::optional<std::string> read(const Json& json);
};

// A count that stores null as 0.
struct IntegerOrNull {
  Integer type;

  std::string expected() const { return type.expected() + ", or null"; }
  Json schema() const { return or_null(type.schema()); }
  std::optional<int64_t> read(const Json& json) const {
    return json.is_null() ? 0 : type.read(json);
  }
  static Json write(int64_t value) { return value != 0 ? Json(value) : Json(); }
};

template <class Enum>
struct Choice {
  std::vector<std::string> names;  // in the order of the enumerators

  std::string expected() const { return "one of: " + join(names, ", "); }
  Json schema() const { return {{"enum", names}}; }
  std::optional<Enum> read(const Json& json) const {
    for (size_t i = 0; i < names.size(); ++i) {
      if (json == names[i]) return static_cast<Enum>(i);
    }
    return {};
  }
  Json write(Enum value) const { return names.at(static_cast<size_t>(value)); }
};

template <class Type>
struct OrNull {
  using Value = decltype(std::declval<Type>().read(Json()));

  Type type;

  std::string expected() const { return type.expected() + ", or null"; }
  Json schema() const { return or_null(type.schema()); }
  std::optional<Value> read(const Json& json) const {
    const Value value = type.read(json);
    return value || json.is_null() ? std::optional<Value>(std::in_place, value) : std::nullopt;
  }
  Json write(const Value& value) const { return value ? type.write(*value) : Json(); }
};

}  // namespace braid::value_types
