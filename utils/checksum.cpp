#include "utils/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <iomanip>

#include "utils/text.h"

namespace braid {

std::string checksum_of(std::string_view bytes) {
  return concat(std::hex, std::setfill('0'), std::setw(16),
                XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace braid
