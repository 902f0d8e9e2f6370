#pragma once

#include <string>
#include <string_view>

namespace braid {

// The 64-bit XXH3 of `bytes`, as the 16 digits that `xxhsum -H3` prints.
std::string checksum_of(std::string_view bytes);

}  // namespace braid
