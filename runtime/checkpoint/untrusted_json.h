#pragma once

#include "utils/box.h"
#include "utils/input_file.h"
#include "utils/json_text.h"

// For JSON from files that may be damaged or hostile: safetensors headers, indexes and manifests.
namespace braid {

// Returns `read(json)`. Bad JSON becomes an UnreadableFile, as does a missing key, a wrong type or
// a failed require() inside `read`.
template <class Read>
auto read_untrusted(const std::filesystem::path& path, const std::string& text, const Read& read) {
  try {
    const std::optional<std::string> problem = json_error(text);
    require(!problem, problem.value_or(""));
    SortedJson json = SortedJson::parse(text, nullptr, true, /*ignore_comments=*/true);
    require(json.is_object(), "it is not a JSON object");
    return read(json);
  } catch (const SortedJson::exception& error) {
    throw UnreadableFile(path, "is damaged: ", reason_of(error));
  } catch (const std::invalid_argument& error) {
    throw UnreadableFile(path, "is damaged: ", error.what());
  }
}

// These guard against overflow: a size, or a shape's product, must be below 2^56.
int64_t read_size(const SortedJson& json);
Shape read_sizes(const SortedJson& json);
Shape read_shape(const SortedJson& json);

// Refuses path traversal.
std::string read_file_name(const SortedJson& json);

// Refuses objects with over kMaxOrderedKeys keys.
Json read_small_json(const SortedJson& json);

}  // namespace braid
