#include "braid/module_checkpoint.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include "utils/text.h"

namespace braid {
namespace {

constexpr const char* kRngStepsName = "rng/steps";

// A parameter has one name whether or not it is frozen, so a later job may freeze it.
std::string stored_name(const ModuleState::Entry& entry) {
  return entry.is_buffer ? "buffers/" + entry.name : weights_name(entry.name);
}

// A complex number is stored as a last dimension of two.
at::Tensor real_values(const ModuleState::Entry& entry) {
  return entry.tensor.is_complex() ? at::view_as_real(entry.values()) : entry.values();
}

bool is_first_of_stage(const Engine& engine) {
  const Mesh& mesh = engine.optimizer().model().mesh();
  return mesh.data().rank() == 0 && mesh.tensor().rank() == 0;
}

}  // namespace

ShardedTensors held_module_state(const Engine& engine) {
  ShardedTensors state;
  if (!is_first_of_stage(engine)) return state;
  for (const ModuleState::Entry& entry : engine.module_state().entries())
    state.push_back(ShardedTensor::whole(stored_name(entry), real_values(entry), /*writes=*/true));
  if (engine.optimizer().model().mesh().rank() == 0)
    state.push_back(
        ShardedTensor::whole(kRngStepsName, engine.module_rng().steps(), /*writes=*/true));
  return state;
}

SavedModuleState SavedModuleState::read(const Manifest& manifest, TensorReader& reader,
                                        const Engine& engine) {
  const auto& stored = manifest.index.tensors;
  SavedModuleState saved{.steps = at::scalar_tensor(manifest.step, at::kLong)};
  ShardedTensors targets;
  if (stored.contains(kRngStepsName))
    targets.push_back(ShardedTensor::whole(kRngStepsName, saved.steps, /*writes=*/false));
  for (const ModuleState::Entry& entry : engine.module_state().entries()) {
    at::Tensor& values = saved.tensors.emplace_back();
    const auto found = stored.find(stored_name(entry));
    if (found == stored.end()) continue;
    const at::Tensor own = real_values(entry);
    const Shape shape = entry.is_buffer ? found->second.shape : own.sizes().vec();
    if (product(shape) > own.numel()) reader.open_all_files();
    values = at::empty(shape, own.scalar_type());
    targets.push_back(ShardedTensor::whole(found->first, values, /*writes=*/false));
  }
  reader.read(targets);
  return saved;
}

std::optional<std::string> SavedModuleState::restore(const Engine& engine) const {
  engine.module_rng().steps().copy_(steps);
  std::vector<std::string> lacking;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const ModuleState::Entry& entry = engine.module_state().entries()[i];
    if (!tensors[i].defined()) {
      lacking.push_back(entry.name);
      continue;
    }
    const at::Tensor values =
        entry.tensor.is_complex() ? at::view_as_complex(tensors[i]) : tensors[i];
    if (values.sizes() != entry.tensor.sizes())
      entry.tensor.set_data(at::empty(values.sizes(), entry.tensor.options()));
    entry.values().copy_(values);
  }
  if (lacking.empty() || !is_first_of_stage(engine)) return {};
  return concat("lacks ", lacking.size(), " of the buffers and frozen parameters, such as ",
                lacking.front(), "; those keep the values that they were built with");
}

}  // namespace braid
