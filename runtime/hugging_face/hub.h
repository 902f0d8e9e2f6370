#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/config/hub_name.h"

// Downloads from the Hugging Face Hub.
namespace braid {

class FlightRecorder;

// Each has the config and the tokenizer. For `cached` the Hub is not asked.
enum class HubPart : uint8_t { cached, tokenizer, weights };

// Downloads what the cache lacks. Under braidrun, one rank of each node asks the Hub for all.
// Throws InputError, which starts with `role`. `recorder` may be null.
Snapshot fetch_snapshot(const std::string& name, HubPart part, std::string_view role,
                        FlightRecorder* recorder = nullptr);

// For a folder, or a name on the Hub.
std::string folder_named(const std::string& name, HubPart part, std::string_view role);

}  // namespace braid
