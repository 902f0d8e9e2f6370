#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Models on the Hugging Face Hub, which are named as ORG/NAME or ORG/NAME@REVISION.
namespace braid {

class FlightRecorder;

// Whether it has that form, and is not meant as a path: without a revision, not even its first part
// may be a folder here.
bool is_hub_name(const std::string& name);

// Whether it is such a name, and its last revision is a commit, so that it always means the same
// files.
bool is_pinned(const std::string& name);

// Each has the config and the tokenizer. For `cached` the Hub is not asked.
enum class HubPart : uint8_t { cached, tokenizer, weights };

struct Snapshot {
  std::string name;    // as it was asked for, and pinned with @COMMIT
  std::string folder;  // in huggingface_hub's cache
  bool has_weights = false;
};

// Downloads what the cache lacks. Under braidrun, one rank of each node asks the Hub for all.
// Throws InputError, which starts with `role`. `flight_recorder` may be null.
Snapshot fetch_snapshot(const std::string& name, HubPart part, std::string_view role,
                        FlightRecorder* recorder = nullptr);

// For a folder, or a name on the Hub.
std::string folder_named(const std::string& name, HubPart part, std::string_view role);

// For a message about a folder that is not there, if the Hub could have a model of that name.
std::string hub_name_hint(const std::string& path);

}  // namespace braid
