#include "runtime/data/collator.h"

namespace braid {

SamplePieces SamplePieces::of(const std::optional<SampleOrder::Choice>& sample) {
  if (!sample) return {};
  return {sample->samples, sample->samples->pieces_of(sample->index)};
}

void read_checked(std::span<const SamplePieces> wanted, const std::function<void()>& read) {
  std::set<const TokenFile*> files;
  for (const auto& [samples, pieces] : wanted) {
    for (const Interval piece : pieces) {
      samples->corpus().request(piece);
      samples->corpus().add_files(piece, files);
    }
  }
  // Check before, so that a rewritten file is not reported as bad tokens, and again after.
  std::ranges::for_each(files, &TokenFile::check_unchanged);
  read();
  std::ranges::for_each(files, &TokenFile::check_unchanged);
}

}  // namespace braid
