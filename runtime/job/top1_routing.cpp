#include "runtime/job/top1_routing.h"

#include "runtime/model/families/family_spec.h"
#include "runtime/sources/model_source.h"

namespace braid {
namespace {

ModelSource source_of_saved_weights(const Config& config) {
  const CheckpointConfig& checkpoint = config.checkpoint;
  ModelSource own = ModelSource::of_run(config.output);
  if (!own.folders.empty() || !checkpoint.branches_weights()) return own;
  return ModelSource::at(checkpoint.from.value_or(""), "checkpoint.from");
}

}  // namespace

void resolve_top1_routing(Config& config) {
  std::optional<bool>& normalizes = config.model.normalize_routing;
  if (!config.model.family->has_key("normalize_routing") || normalizes.has_value()) return;
  normalizes = false;
  source_of_saved_weights(config).peek(
      [&](const SavedModel& saved) { normalizes = saved.model.normalize_routing.value_or(false); });
}

void check_router_can_learn(const ModelConfig& model) {
  const Routing routing = Architecture(model, 1).routing;
  if (routing.experts < 2 || routing.top_k > 1 || !routing.normalizes) return;
  throw InputError(
      "model.experts_per_token is 1, and that expert's weight is normalized to 1, so the router "
      "would get no gradient from the cross-entropy; raise it, or set ",
      model.family->has_key("normalize_routing")
          ? "model.normalize_routing=false"
          : concat("model.family=", family_names("normalize_routing").back(), ", since ",
                   model.family.name(), " always normalizes"));
}

}  // namespace braid
