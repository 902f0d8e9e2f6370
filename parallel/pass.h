#pragma once

#include <cstdint>

namespace braid {

enum class Pass : uint8_t { forward, backward };

}  // namespace braid
