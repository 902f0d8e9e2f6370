#include "runtime/checkpoint/pins.h"

#include <fstream>

#include "runtime/checkpoint/catalog.h"

namespace braid {
namespace {

// The Pruner spares a checkpoint with any extra file.
constexpr const char* kPinName = "kept-for-a-loss-spike.txt";

}  // namespace

void CheckpointPins::keep_before(const std::set<int64_t>& steps) {
  std::map<int64_t, std::optional<int64_t>> pinned;
  std::set<std::optional<int64_t>> needed;
  for (const int64_t step : steps) {
    pinned[step] = pinned_.contains(step) ? pinned_.at(step) : pin_before(step);
    needed.insert(pinned[step]);
  }
  for (const auto& [step, checkpoint] : std::exchange(pinned_, std::move(pinned))) {
    if (!checkpoint || needed.contains(checkpoint) || run_.is_lost()) continue;
    std::error_code ignored;
    remove(Catalog(run_.path()).folder_of(*checkpoint) / kPinName, ignored);
  }
}

std::optional<int64_t> CheckpointPins::pin_before(int64_t step) const {
  if (run_.is_lost()) return {};
  for (const Catalog::Entry& entry : Catalog(run_.path()).list()) {
    if (entry.step >= step || !entry.looks_intact()) continue;
    std::ofstream(entry.folder / kPinName)
        << "The loss rose after this step. Remove this file to allow pruning.\n";
    return entry.step;
  }
  return {};
}

std::optional<std::filesystem::path> CheckpointPins::before(int64_t step) const {
  const std::optional<int64_t> checkpoint = pinned_.at(step);
  return checkpoint ? std::optional(Catalog(run_.name()).folder_of(*checkpoint)) : std::nullopt;
}

}  // namespace braid
