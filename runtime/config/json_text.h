#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace braid {

using Json = nlohmann::ordered_json;

// JSON as people write it: comments and a byte-order mark are fine. A syntax error or a repeated
// key is an InputError that starts with `source`.
Json parse_json(const std::string& text, const std::string& source);

// Never fails: bytes that are not UTF-8, as a file's name may hold, are replaced.
std::string json_text(const Json& value, int indent = -1);

}  // namespace braid
