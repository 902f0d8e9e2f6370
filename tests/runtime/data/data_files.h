#pragma once

#include <fstream>
#include <random>

#include "runtime/data/data_position.h"
#include "tests/support/errors.h"
#include "utils/files.h"

namespace braid::test {

using Tokens = std::vector<int64_t>;
using Documents = std::vector<Tokens>;

inline constexpr VocabInfo kAnyToken{1 << 24};

template <class Stored>
std::string bytes_as(const Tokens& numbers) {
  std::string bytes;
  for (const int64_t number : numbers) {
    for (size_t i = 0; i < sizeof(Stored); ++i) bytes += static_cast<char>(number >> (8 * i));
  }
  return bytes;
}

inline Tokens joined(const Documents& documents) {
  Tokens all;
  for (const Tokens& document : documents) all.insert(all.end(), document.begin(), document.end());
  return all;
}

// Their tokens count up from `first`, so each tells where it is from.
inline Documents counting_documents(const Tokens& lengths, int64_t first = 1) {
  Documents documents;
  for (const int64_t length : lengths) {
    Tokens& document = documents.emplace_back(length);
    std::iota(document.begin(), document.end(), first);
    first += length;
  }
  return documents;
}

inline int64_t draw(std::mt19937& random, int64_t least, int64_t most) {
  return std::uniform_int_distribution(least, most)(random);
}

inline Tokens random_lengths(std::mt19937& random, int64_t count, int64_t least, int64_t most) {
  Tokens lengths(count);
  for (int64_t& length : lengths) length = draw(random, least, most);
  return lengths;
}

inline Tokens all_of(const Corpus& corpus) {
  Tokens tokens(corpus.size());
  corpus.read(0, tokens);
  return tokens;
}

inline Sample sample_at(const SampleOrder& order, int64_t place) {
  const auto [samples, index] = order.at(place);
  Sample sample;
  samples->read(samples->pieces_of(index), sample);
  return sample;
}

inline Tokens first_tokens(const SampleOrder& order, Interval places) {
  Tokens found;
  for (int64_t i = places.begin; i < places.end; ++i)
    found.push_back(sample_at(order, i).tokens[0]);
  return found;
}

// Writes the formats from their specifications, in a folder of its own.
class DataFiles {
 public:
  std::string path(const std::string& name) const { return folder_.path() / name; }

  std::string file(const std::string& name, const std::string& bytes) const {
    write_atomically(path(name), bytes);
    return path(name);
  }

  static std::string index(const Tokens& lengths, char code = 4, int64_t width = 4) {
    const int64_t count = std::ssize(lengths);
    Tokens offsets(count);
    for (int64_t i = 1; i < count; ++i) offsets[i] = offsets[i - 1] + lengths[i - 1] * width;
    return std::string("MMIDIDX\0\0", 9) + bytes_as<int64_t>({1}) + code +
           bytes_as<int64_t>({count, count + 1}) + bytes_as<int32_t>(lengths) +
           bytes_as<int64_t>(offsets) + bytes_as<int64_t>(counting_documents({count + 1}, 0)[0]);
  }

  // Returns its prefix.
  template <class Stored = int32_t>
  std::string pair(const std::string& name, const Documents& documents, char code = 4) const {
    Tokens lengths(documents.size());
    std::ranges::transform(documents, lengths.begin(), &Tokens::size);
    file(name + ".idx", index(lengths, code, sizeof(Stored)));
    file(name + ".bin", bytes_as<Stored>(joined(documents)));
    return path(name);
  }

  template <class Stored>
  std::string shard(const std::string& name, const Tokens& tokens) const {
    Tokens header = sizeof(Stored) == 2 ? Tokens{20240520, 1} : Tokens{20240801, 7};
    header.push_back(std::ssize(tokens));
    header.resize(256);
    return file(name, bytes_as<int32_t>(header) + bytes_as<Stored>(tokens));
  }

  void overwrite(const std::string& name, int64_t offset, const std::string& bytes) const {
    std::fstream(path(name), std::ios::in | std::ios::out | std::ios::binary).seekp(offset)
        << bytes;
  }

 private:
  TemporaryFolder folder_;
};

class Data : public testing::Test, protected DataFiles {};

}  // namespace braid::test
