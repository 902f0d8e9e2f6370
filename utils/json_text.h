#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

// Parsing and printing JSON, with errors fit for users.
namespace braid {

using Json = nlohmann::ordered_json;

// For objects with thousands of keys, where Json's lookup is linear.
using SortedJson = nlohmann::json;
inline constexpr size_t kMaxOrderedKeys = 4096;

// Validates JSON, allowing comments and a byte-order mark. Returns the fault, if any: bad syntax, a
// repeated key, an object with over `most_keys`, or nesting that could overflow the stack.
std::optional<std::string> json_error(const std::string& text, size_t most_keys = SIZE_MAX);

// Throws json_error()'s faults as an InputError that starts with `source`.
Json parse_json(const std::string& text, const std::string& source);

// For hand-written files. Trailing commas become spaces, so error positions stay right.
std::string without_trailing_commas(std::string text);
Json read_json_file(const std::filesystem::path& path, std::string_view role);

// Never throws: text that is not JSON gives a discarded value. What is nested too deep is left out.
Json parse_shallow(const std::string& text);

// The message without nlohmann's "[json.exception...]" prefix.
std::string_view reason_of(const Json::exception& error);

// Never fails: bytes that are not UTF-8, as a file's name may hold, are replaced.
std::string json_text(const Json& value, int indent = -1);

// Replaces the bytes that are not UTF-8.
std::string valid_utf8(const std::string& bytes);

// For a message: a value as JSON, truncated.
std::string brief_text(const Json& value);

// For a message: untrusted text, quoted, escaped and truncated.
std::string excerpt(const std::string& text);

// Reads an array's items into the fields, in order.
template <class... Fields>
void unpack(const Json& array, Fields&... fields) {
  size_t index = 0;
  (array.at(index++).get_to(fields), ...);
}

}  // namespace braid
