#include "runtime/validation.h"

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

namespace braid {

BatchLoader make_loader(const Config& config, const Mesh& mesh, SampleOrder order, Interval places,
                        std::vector<int64_t> skipped) {
  return {std::move(order),
          places,
          {config.train.global_batch, config.train.micro_batch, config.data.sequence_length},
          mesh.data().share(),
          mesh.device(),
          std::move(skipped)};
}

std::optional<EvalRecord> validate(const ValidationSet& set, const Config& config, int64_t step,
                                   const Mesh& mesh, const EvaluateBatch& evaluate) {
  const int64_t batch = config.train.global_batch;
  const int64_t total = std::min(set.order.per_epoch(), config.train.eval_batches * batch);
  BatchLoader loader = make_loader(config, mesh, set.order, {0, total});
  const at::Tensor loss = at::zeros({}, at::device(mesh.device()).dtype(at::kDouble));
  int64_t own_labels = 0;
  for (int64_t done = 0; done < total; done += batch) {
    mesh.journal().begin("loading validation data");
    const std::optional<at::Tensor> share = evaluate(loader.next(/*step=*/0));
    if (!share) return {};
    loss.add_(*share);
    own_labels += loader.own_labels();
  }
  const at::Tensor labels = at::full({}, own_labels, loss.options().dtype(at::kLong));
  mesh.data().all_reduce(labels).wait();
  mesh.world().all_reduce(loss).wait();
  return EvalRecord{step, loss.div(labels).item<double>(), labels.item<int64_t>(), set.name};
}

}  // namespace braid
