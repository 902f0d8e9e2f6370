#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/health/timing.h"
#include "utils/json_text.h"

namespace braid {

// Replica hash comparison. A piece is a range of one tensor, in one buffer, that other ranks hold.
struct HashedPiece {
  std::string tensor;
  std::string buffer;
  uint64_t key;            // the same on all replicas
  std::vector<Axis> axes;  // along which it is replicated
};

struct HashMismatch {
  std::string tensor;
  std::string buffer;      // weight, master weight, first moment, shared weight, and so on
  std::vector<int> ranks;  // those outside the majority, or all holders if there is no majority
  int copies;
};

void to_json(Json& json, const HashMismatch& mismatch);
void from_json(const Json& json, HashMismatch& mismatch);

// Serializes one rank's hashes, for gathering.
std::string hash_list(const std::vector<HashedPiece>& pieces, std::span<const int64_t> hashes);

// `lists` are by rank. Mismatches that blame the fewest ranks come first.
std::vector<HashMismatch> compare_hash_lists(const std::vector<std::string>& lists);

// One sentence, about the first of `mismatches`.
std::string mismatch_text(const std::vector<HashMismatch>& mismatches);

}  // namespace braid
