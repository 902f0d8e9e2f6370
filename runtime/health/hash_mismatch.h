#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/health/timing.h"
#include "utils/json_text.h"

namespace braid {

// A run of one tensor's elements, in one buffer, of which other ranks have copies.
struct HashedPiece {
  std::string tensor;
  std::string buffer;
  uint64_t key;            // the same for all copies
  std::vector<Axis> axes;  // along which they lie
};

struct HashMismatch {
  std::string tensor;
  std::string buffer;      // weight, master weight, first moment, shared weight, and so on
  std::vector<int> ranks;  // those outside the majority or, if there is none, all that hold a copy
  int copies;
};

void to_json(Json& json, const HashMismatch& mismatch);
void from_json(const Json& json, HashMismatch& mismatch);

// One rank's hashes, to be gathered.
std::string hash_list(const std::vector<HashedPiece>& pieces, std::span<const int64_t> hashes);

// `lists` are by rank. Those mismatches come first that blame the fewest ranks.
std::vector<HashMismatch> compare_hash_lists(const std::vector<std::string>& lists);

// One sentence, about the first of `mismatches`.
std::string mismatch_text(const std::vector<HashMismatch>& mismatches);

}  // namespace braid
