#include "runtime/health/hash_mismatch.h"

#include <algorithm>
#include <map>

#include "utils/text.h"

namespace braid {
namespace {

struct Copies {
  std::string tensor;
  std::string buffer;
  std::map<int64_t, std::vector<int>> ranks_by_hash;
};

HashMismatch blame_minority(const Copies& copies) {
  HashMismatch mismatch{copies.tensor, copies.buffer, {}, 0};
  for (const auto& [hash, ranks] : copies.ranks_by_hash)
    mismatch.copies += static_cast<int>(ranks.size());
  for (const auto& [hash, ranks] : copies.ranks_by_hash) {
    if (2 * std::ssize(ranks) > mismatch.copies) continue;
    mismatch.ranks.insert(mismatch.ranks.end(), ranks.begin(), ranks.end());
  }
  std::ranges::sort(mismatch.ranks);
  return mismatch;
}

}  // namespace

void to_json(Json& json, const HashMismatch& mismatch) {
  json = {{"ranks", mismatch.ranks},
          {"tensor", mismatch.tensor},
          {"buffer", mismatch.buffer},
          {"copies", mismatch.copies}};
}

void from_json(const Json& json, HashMismatch& mismatch) {
  mismatch = {json.at("tensor"), json.at("buffer"), json.at("ranks"), json.at("copies")};
}

std::string hash_list(const std::vector<HashedPiece>& pieces, std::span<const int64_t> hashes) {
  Json list = Json::array();
  for (size_t i = 0; i < pieces.size(); ++i) {
    list.push_back({pieces[i].key, hashes[i], pieces[i].tensor, pieces[i].buffer});
  }
  return json_text(list);
}

std::vector<HashMismatch> compare_hash_lists(const std::vector<std::string>& lists) {
  std::map<uint64_t, size_t> index_of_key;
  std::vector<Copies> all;  // in first-seen order, so weights come first
  for (int rank = 0; rank < std::ssize(lists); ++rank) {
    for (const Json& piece : Json::parse(lists[rank])) {
      const auto [entry, is_new] = index_of_key.try_emplace(piece.at(0), all.size());
      if (is_new) all.push_back({piece.at(2), piece.at(3)});
      all[entry->second].ranks_by_hash[piece.at(1)].push_back(rank);
    }
  }
  std::vector<HashMismatch> mismatches;
  for (const Copies& copies : all) {
    if (copies.ranks_by_hash.size() > 1) mismatches.push_back(blame_minority(copies));
  }
  std::ranges::stable_sort(mismatches, {}, [](const auto& found) { return found.ranks.size(); });
  return mismatches;
}

std::string mismatch_text(const std::vector<HashMismatch>& mismatches) {
  const HashMismatch& first = mismatches.at(0);
  const int64_t agreeing = first.copies - std::ssize(first.ranks);
  return concat(
      "the ", first.buffer, " of ", first.tensor,
      agreeing > 0
          ? concat(" on ", ranks_text(first.ranks), " differs from its ", agreeing, " other copies")
          : concat(" differs between ", ranks_text(first.ranks),
                   ", with no majority to say which is right"),
      mismatches.size() > 1 ? concat(" (and ", mismatches.size() - 1, " more like it)") : "");
}

}  // namespace braid
