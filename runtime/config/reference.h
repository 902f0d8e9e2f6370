#pragma once

#include "utils/json_text.h"

// Generates the config's JSON Schema and its reference page.
namespace braid {

// Draft 7. It has each value's usual forms, and no cross-key checks.
Json config_schema();

// docs/config-keys.md.
std::string config_reference();

}  // namespace braid
