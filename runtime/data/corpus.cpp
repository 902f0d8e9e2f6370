#include "runtime/data/corpus.h"

#include <algorithm>

#include "utils/partition.h"

namespace braid {
namespace {

constexpr int64_t kByteValues = 256;
constexpr int64_t kProbesPerFile = 16;
constexpr int64_t kProbeLength = 4096;

}  // namespace

Corpus::Corpus(const std::vector<std::string>& paths, int64_t vocabulary)
    : paths_(paths), vocabulary_(vocabulary) {
  for (const std::string& path : paths) {
    const int64_t length = std::ssize(files_.emplace_back(path, "data.train").bytes());
    ends_.push_back(size() + length);
    for (int64_t probe = 0; probe < kProbesPerFile; ++probe) {
      const Interval part = uniform_part(length, kProbesPerFile, probe);
      check_tokens(files_.size() - 1, part.begin, std::min(part.size(), kProbeLength));
    }
  }
}

std::string Corpus::description() const {
  return concat("'", paths_.front(), "'",
                paths_.size() > 1 ? " and " + counted(std::ssize(paths_) - 1, "more file") : "");
}

void Corpus::read(int64_t offset, std::span<int64_t> tokens) const {
  require(offset >= 0 && offset + std::ssize(tokens) <= size(), "reading outside the corpus");
  while (!tokens.empty()) {
    const size_t file = std::ranges::upper_bound(ends_, offset) - ends_.begin();
    const std::span<const uint8_t> rest = files_[file].bytes().last(ends_[file] - offset);
    const int64_t count = std::min(std::ssize(rest), std::ssize(tokens));
    check_tokens(file, rest.data() - files_[file].bytes().data(), count);
    std::ranges::copy(rest.first(count), tokens.begin());
    tokens = tokens.subspan(count);
    offset += count;
  }
}

void Corpus::check_tokens(size_t file, int64_t offset, int64_t count) const {
  if (vocabulary_ >= kByteValues) return;
  const std::span<const uint8_t> bytes = files_[file].bytes().subspan(offset, count);
  const auto outside =
      std::ranges::find_if(bytes, [&](uint8_t byte) { return byte >= vocabulary_; });
  if (outside == bytes.end()) return;
  throw InputError("data.train: '", paths_[file], "' has token ", int{*outside}, " at offset ",
                   offset + (outside - bytes.begin()), ", outside model.vocab (", vocabulary_,
                   "). Text is read as a token for each byte, so set model.vocab=", kByteValues);
}

}  // namespace braid
