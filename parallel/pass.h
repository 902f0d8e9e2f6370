#pragma once

#include <cstdint>

namespace braid {

// The direction in which a layer is running.
enum class Pass : uint8_t { forward, backward };

}  // namespace braid
