#pragma once

#include "utils/json_text.h"

// The keys, described for editors and for readers.
namespace braid {

// Of draft 7. It has each value's usual forms; what depends on several keys is left to loading.
Json config_schema();

// The manual's page of keys.
std::string config_reference();

}  // namespace braid
