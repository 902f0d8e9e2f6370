#include "runtime/train/validation.h"

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "parallel/comm/gather.h"

namespace braid {
namespace {

// Summed over one island.
struct LossSums {
  double loss;
  double labels;
};

EvalRecord record_of(const ValidationSet& set, int64_t step, std::span<const LossSums> islands,
                     bool islands_differ) {
  LossSums all{};
  std::vector<double> losses;
  for (const auto [loss, labels] : islands) {
    all = {all.loss + loss, all.labels + labels};
    if (islands_differ) losses.push_back(loss / labels);
  }
  if (islands_differ) all = islands.front();
  return {step, all.loss / all.labels, static_cast<int64_t>(all.labels), set.name, losses};
}

}  // namespace

std::optional<EvalRecord> validate(const ValidationSet& set, const TrainConfig& train,
                                   int64_t sequence_length, int64_t step, const Mesh& mesh,
                                   const EvaluateBatch& evaluate, bool islands_differ) {
  const int64_t total = std::min(set.order.per_epoch(), train.samples_to_evaluate());
  // A larger batch than the set would be mostly padding.
  const int64_t batch =
      std::min(train.global_batch, round_up(total, train.micro_batch * mesh.topology().replicas()));
  const BatchShape shape{batch, train.micro_batch, sequence_length,
                         islands_differ ? Share() : mesh.bridge().share()};
  BatchLoader loader(set.order, {0, total}, shape, mesh.replica(), mesh.device());
  const at::Tensor loss = at::zeros({}, at::device(mesh.device()).dtype(at::kDouble));
  int64_t own_labels = 0;
  for (int64_t done = 0; done < total; done += batch) {
    mesh.flight_recorder().begin("loading validation data");
    const std::optional<at::Tensor> share = evaluate(loader);
    if (!share) return {};
    loss.add_(*share);
    own_labels += loader.own_labels();
  }
  const at::Tensor labels =
      at::full({}, mesh.context().rank() == 0 ? own_labels : 0, loss.options());
  mesh.data().all_reduce(labels).wait();
  mesh.island().all_reduce(loss).wait();
  HostAllGather islands(mesh.bridge(), mesh.device(), at::stack({loss, labels}));
  return record_of(set, step, islands.read<LossSums>(), islands_differ);
}

}  // namespace braid
