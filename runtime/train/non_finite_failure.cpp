#include "runtime/train/non_finite_failure.h"

#include "runtime/checkpoint/catalog.h"

namespace braid {
namespace {

// The update of the step before is the likely cause.
std::string non_finite_remedy(int64_t since, bool follows_outer_sync,
                              const std::filesystem::path& run,
                              std::optional<std::filesystem::path> good) {
  const char* const rate = follows_outer_sync ? "Try a lower islands.outer_lr or optimizer.lr"
                                              : "Try a lower optimizer.lr";
  for (const Catalog::Entry& entry : Catalog(run).list()) {
    if (!good && entry.step < since - 1) good = entry.folder;
  }
  if (good) return concat(rate, ", in another output, with checkpoint.from=", good->string());
  return concat(rate, " or model.init_std, in another output");
}

std::string finding_text(const NonFiniteSearch::Finding& finding, Topology topology) {
  const std::string islands =
      topology.islands > 1 ? " in " + islands_text(topology.islands_of(finding.ranks)) : "";
  return concat(": first in ", finding.where, " on ", ranks_text(finding.ranks), islands,
                ", as traced in step ", finding.step);
}

}  // namespace

Failure non_finite_failure(Topology topology, int64_t since, bool follows_outer_sync,
                           const std::optional<NonFiniteSearch::Finding>& finding,
                           const std::filesystem::path& run,
                           const std::optional<std::filesystem::path>& before_rise) {
  return {.message = concat("the loss or the gradient has not been finite since step ", since,
                            finding ? finding_text(*finding, topology) : "", ". ",
                            non_finite_remedy(since, follows_outer_sync, run, before_rise)),
          .ranks = finding ? finding->ranks : std::vector<int>()};
}

}  // namespace braid
