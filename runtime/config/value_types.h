#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "parallel/config.h"
#include "runtime/config/json_text.h"
#include "runtime/data/config.h"
#include "utils/text.h"

// The kinds of value that a key can have. Each says what it expects, reads a JSON value (or returns
// nothing), and writes one.
namespace braid::value_types {

// A lone value stands for a list of it.
inline Json as_list(const Json& json) { return json.is_array() ? json : Json::array({json}); }

// Of a string such as "98,2". It is no array if the text is no list.
inline Json list_in(const Json& text) {
  return Json::parse(concat('[', text.get<std::string>(), ']'), nullptr, false);
}

// An item of a list may be a number in quotes.
inline Json unquoted(const Json& item) {
  return item.is_string() ? Json::parse(item.get<std::string>(), nullptr, false) : item;
}

struct Integer {
  int64_t least;
  int64_t most;

  std::string expected() const {
    return concat("a whole number from ", least, " to ", with_commas(most));
  }
  std::optional<int64_t> read(const Json& json) const {
    if (json.is_number_float()) {  // as in 1e5
      const auto number = json.get<double>();
      if (number != std::trunc(number) || std::abs(number) > 0x1p53) return {};
      return read(static_cast<int64_t>(number));
    }
    // An unsigned number past int64 reads as a negative one, and no key takes those.
    if (!json.is_number() || json.get<int64_t>() < least || json.get<int64_t>() > most) return {};
    return json.get<int64_t>();
  }
  std::optional<std::vector<int64_t>> read_list(const Json& json) const {
    std::vector<int64_t> numbers;
    for (const Json& given : as_list(json)) {
      const std::optional<int64_t> number = read(unquoted(given));
      if (!number) return {};
      numbers.push_back(*number);
    }
    return numbers;
  }
  static Json write(int64_t value) { return value; }
};

struct Real {
  const char* range;
  bool (*accepts)(double);

  std::string expected() const { return concat("a number ", range); }
  std::optional<double> read(const Json& json) const {
    if (!json.is_number() || !accepts(json.get<double>())) return {};
    return json.get<double>();
  }
  static Json write(double value) { return value; }
};

// Bounded so that each is a normal float, which is what the kernels compute in.
inline constexpr Real kPositive{"from 1e-30 to 1e30",
                                [](double x) { return x >= 1e-30 && x <= 1e30; }};
inline constexpr Real kNotNegative{"from 0 to 1e30", [](double x) { return x >= 0 && x <= 1e30; }};
inline constexpr Real kFraction{"from 0 to less than 1", [](double x) { return x >= 0 && x < 1; }};

struct Flag {
  static std::string expected() { return "true or false"; }
  static std::optional<bool> read(const Json& json) {
    return json.is_boolean() ? std::optional(json.get<bool>()) : std::nullopt;
  }
  static Json write(bool value) { return value; }
};

struct Text {
  const char* what;

  std::string expected() const { return what; }
  static std::optional<std::string> read(const Json& json) {
    if (!json.is_string()) return {};
    auto text = json.get<std::string>();
    if (text.empty() || text.find('\0') != std::string::npos) return {};
    return text;
  }
  static Json write(const std::string& value) { return value; }
};

// A count whose field is 0 while it is not given.
struct IntegerOrNull {
  Integer type;

  std::string expected() const { return type.expected() + ", or null"; }
  std::optional<int64_t> read(const Json& json) const {
    return json.is_null() ? 0 : type.read(json);
  }
  static Json write(int64_t value) { return value != 0 ? Json(value) : Json(); }
};

// Ascending, and each once, however they are given.
struct Integers {
  Integer item;

  std::string expected() const {
    return concat("a list, as [10, 11], of which each is ", item.expected());
  }
  std::optional<std::vector<int64_t>> read(const Json& json) const {
    const std::optional<std::vector<int64_t>> given = item.read_list(json);
    if (!given) return {};
    const std::set<int64_t> numbers(given->begin(), given->end());
    return std::vector(numbers.begin(), numbers.end());
  }
  static Json write(const std::vector<int64_t>& value) { return value; }
};

struct Betas {
  static std::string expected() {
    return concat("two numbers ", kFraction.range, ", as [0.9, 0.95]");
  }
  static std::optional<std::array<double, 2>> read(const Json& json) {
    if (!json.is_array() || json.size() != 2) return {};
    const std::optional<double> first = kFraction.read(json[0]);
    const std::optional<double> second = kFraction.read(json[1]);
    if (!first || !second) return {};
    return std::array{*first, *second};
  }
  static Json write(const std::array<double, 2>& value) { return value; }
};

struct Proportions {
  static std::string expected() {
    return R"(the shares of training (above 0) and validation, as "98,2")";
  }
  static std::optional<Split> read(const Json& json) {
    if (!json.is_string()) return {};
    const Json list = list_in(json);
    Split split{{0, 0, 0}};
    if (!list.is_array() || list.size() > split.parts.size()) return {};
    for (size_t i = 0; i < list.size(); ++i) {
      const std::optional<double> part = kNotNegative.read(list[i]);
      if (!part) return {};
      split.parts.at(i) = *part;
    }
    return split.parts[0] > 0 ? std::optional(split) : std::nullopt;
  }
  static Json write(const Split& value) { return value.text(); }
};

struct Shares {
  static std::string expected() {
    return "a list of numbers from 0, as [2,1,0], of which at least one is above 0";
  }
  static std::optional<std::vector<double>> read(const Json& json) {
    const Json list = json.is_string() ? list_in(json) : as_list(json);
    if (!list.is_array()) return {};
    std::vector<double> shares;
    for (const Json& given : list) {
      const std::optional<double> share = kNotNegative.read(unquoted(given));
      if (!share) return {};
      shares.push_back(*share);
    }
    if (std::ranges::count(shares, 0.0) == std::ssize(shares)) return {};
    return shares;
  }
  static Json write(const std::vector<double>& value) { return value; }
};

template <class Enum>
struct Choice {
  std::vector<std::string> names;  // in the order of the enumerators

  std::string expected() const { return "one of: " + join(names, ", "); }
  std::optional<Enum> read(const Json& json) const {
    for (size_t i = 0; i < names.size(); ++i) {
      if (json == names[i]) return static_cast<Enum>(i);
    }
    return {};
  }
  Json write(Enum value) const { return names.at(static_cast<size_t>(value)); }
};

template <class Enum>
struct Choices {
  Choice<Enum> item;

  std::string expected() const {
    return concat("a list, as '[\"", item.names.front(),
                  "\"]', of some of: ", join(item.names, ", "));
  }
  std::optional<std::set<Enum>> read(const Json& json) const {
    std::set<Enum> chosen;
    for (const Json& given : as_list(json)) {
      const std::optional<Enum> one = item.read(given);
      if (!one) return {};
      chosen.insert(*one);
    }
    return chosen.empty() ? std::nullopt : std::optional(chosen);
  }
  Json write(const std::set<Enum>& value) const {
    Json list = Json::array();
    for (const Enum one : value) list.push_back(item.write(one));
    return list;
  }
};

struct RuleOrCounts {
  Choice<StagePartition> rule;
  Integer count;

  std::string expected() const {
    return concat(join(rule.names, ", "), ", or a list of block counts, as [7,8,8,7]");
  }
  std::optional<Partition> read(const Json& json) const {
    if (const std::optional<StagePartition> named = rule.read(json)) return *named;
    if (!json.is_string()) return count.read_list(json);
    return count.read_list(list_in(json));
  }
  Json write(const Partition& value) const {
    const auto* const counts = std::get_if<BlockCounts>(&value);
    return counts != nullptr ? Json(*counts) : rule.write(std::get<StagePartition>(value));
  }
};

template <class Type>
struct OrNull {
  using Value = decltype(std::declval<Type>().read(Json()));

  Type type;

  std::string expected() const { return type.expected() + ", or null"; }
  std::optional<Value> read(const Json& json) const {
    const Value value = type.read(json);
    return value || json.is_null() ? std::optional<Value>(std::in_place, value) : std::nullopt;
  }
  Json write(const Value& value) const { return value ? type.write(*value) : Json(); }
};

}  // namespace braid::value_types
