#pragma once

#include <array>
#include <cstdint>
#include <iomanip>
#include <string>
#include <vector>

#include "utils/text.h"

namespace braid {

// Proportions for training, validation and a part that is left unread, as in Megatron's "969,30,1".
struct Split {
  std::array<double, 3> parts{98, 2, 0};

  bool has_validation() const { return parts[1] > 0; }
  std::string text() const {
    const auto digits = std::setprecision(15);
    return concat(digits, parts[0], ',', parts[1],
                  parts[2] > 0 ? concat(digits, ',', parts[2]) : "");
  }
};

struct DataConfig {
  std::vector<std::string> train;
  Split split;
  int64_t sequence_length = 1024;
  bool shuffle = true;
};

}  // namespace braid
