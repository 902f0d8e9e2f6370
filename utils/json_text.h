#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace braid {

using Json = nlohmann::ordered_json;

// For objects with thousands of keys, which a Json searches one by one.
using SortedJson = nlohmann::json;
inline constexpr size_t kMaxOrderedKeys = 4096;

// Accepts JSON as people write it: comments and a byte-order mark are fine. Otherwise says what is
// wrong: the syntax, a repeated key, an object with more than `most_keys`, or nesting so deep that
// it could overflow the stack.
std::optional<std::string> json_error(const std::string& text, size_t most_keys = SIZE_MAX);

// Such a flaw is an InputError that starts with `source`.
Json parse_json(const std::string& text, const std::string& source);

// For what people write by hand, where a comma may also follow the last item. It keeps all lines
// and columns.
std::string without_trailing_commas(std::string text);
Json read_json_file(const std::filesystem::path& path, std::string_view role);

// Never throws: text that is not JSON gives a discarded value. What is nested too deep is left out.
Json parse_shallow(const std::string& text);

// Its message, without the library's code in front.
std::string_view reason_of(const Json::exception& error);

// Never fails: bytes that are not UTF-8, as a file's name may hold, are replaced.
std::string json_text(const Json& value, int indent = -1);

// The same replacement, in plain text.
std::string valid_utf8(const std::string& bytes);

// For a message: a value as JSON, with its length cut.
std::string brief_text(const Json& value);

// For a message: text from a file, quoted, with its control characters escaped and its length cut.
std::string excerpt(const std::string& text);

// Reads an array's items into the fields, in order.
template <class... Fields>
void unpack(const Json& array, Fields&... fields) {
  size_t index = 0;
  (array.at(index++).get_to(fields), ...);
}

}  // namespace braid
