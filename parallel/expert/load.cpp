#include "parallel/expert/load.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>

namespace braid {

std::unique_ptr<ExpertLoad> ExpertLoad::of(const std::vector<LayerDefinition>& model,
                                           at::Device device) {
  auto load = std::make_unique<ExpertLoad>();
  int64_t experts = 0;
  for (const LayerDefinition& layer : model) {
    if (layer.spec.experts > 0) load->indices_.emplace(layer.spec.name, std::ssize(load->indices_));
    experts = std::max(experts, layer.spec.experts);
  }
  if (experts == 0) return nullptr;
  load->rows_ =
      at::zeros({std::ssize(load->indices_), experts + 1}, at::device(device).dtype(at::kDouble));
  return load;
}

void ExpertLoad::add(const std::string& layer, const at::Tensor& tokens,
                     const at::Tensor& balance_loss) const {
  const at::Tensor row = rows_[indices_.at(layer)];
  row.narrow(0, 0, tokens.numel()).add_(tokens);
  row[-1].add_(balance_loss);
}

at::Tensor ExpertLoad::summed_over(const Communicator& ranks) const {
  at::Tensor sums = at::empty_like(rows_);
  ranks.all_reduce(sums, rows_).wait();
  return sums;
}

}  // namespace braid
