#include "runtime/train/validation.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>

#include "parallel/comm/gather.h"
#include "runtime/job/rank_setup.h"
#include "runtime/model/losses/losses.h"

namespace braid {
namespace {

// The places in a vector of sums. A Loss's statistics follow.
enum Sum : uint8_t { kLoss, kLabels, kStatistics };

at::Tensor sums_of_batch(const at::Tensor& loss_share, const BatchLoader& loader, const Loss* loss,
                         const Mesh& mesh) {
  const bool counts_labels =
      mesh.tensor().rank() == 0 && mesh.context().rank() == 0 && mesh.pipeline().rank() == 0;
  std::vector<at::Tensor> parts{
      loss_share.view(1),
      at::full({1}, counts_labels ? loader.own_labels() : 0, loss_share.options())};
  if (loss != nullptr) parts.push_back(loss->statistics(loader.batches()));
  return at::cat(parts);
}

EvalRecord record_of(const ValidationSet& set, int64_t step, std::span<const double> sums,
                     const Loss* loss) {
  EvalRecord record{step, sums[kLoss] / sums[kLabels], static_cast<int64_t>(sums[kLabels]),
                    set.name};
  if (loss == nullptr) return record;
  Loss::Summary summary = loss->summarize(sums.subspan(kStatistics));
  record.loss = summary.loss;
  record.pairs = summary.samples;
  record.metrics = std::move(summary.metrics);
  return record;
}

// `islands` has each one's sums in turn.
EvalRecord record_of_islands(const ValidationSet& set, int64_t step,
                             std::span<const double> islands, size_t width, const Loss* loss,
                             bool islands_differ) {
  std::vector<double> all(width);
  std::vector<double> losses;
  for (std::span rest = islands; !rest.empty(); rest = rest.subspan(width)) {
    std::ranges::transform(all, rest, all.begin(), std::plus());
    if (islands_differ) losses.push_back(record_of(set, step, rest.first(width), loss).loss);
  }
  EvalRecord record = record_of(set, step, islands_differ ? islands.first(width) : all, loss);
  record.island_losses = std::move(losses);
  return record;
}

}  // namespace

BatchShape evaluation_shape(const Config& config, const Mesh& mesh,
                            const ReferenceLogProbs* reference) {
  BatchShape shape = batch_shape(config, mesh, reference);
  shape.global_batch = config.train.global_batch;
  return shape;
}

std::optional<EvalRecord> validate(const ValidationSet& set, const Config& config,
                                   const ReferenceLogProbs* reference, int64_t step,
                                   const Mesh& mesh, const EvaluateBatch& evaluate,
                                   bool islands_differ) {
  const int64_t total = std::min(set.order.per_epoch(), config.train.samples_to_evaluate());
  BatchShape shape =
      evaluation_shape(config, mesh, reference).for_samples(total, mesh.topology().replicas());
  if (islands_differ) shape.part = {};
  BatchLoader loader(set.order, {0, total}, shape, mesh.replica(), mesh.device());
  const std::shared_ptr<const Loss> loss = make_loss(config.train.loss);
  at::Tensor sums;
  for (int64_t done = 0; done < total; done += shape.global_batch) {
    mesh.flight_recorder().begin("loading validation data");
    const std::optional<at::Tensor> share = evaluate(loader);
    if (!share) return {};
    const at::Tensor of_batch = sums_of_batch(*share, loader, loss.get(), mesh);
    sums = sums.defined() ? sums.add_(of_batch) : of_batch;
  }
  mesh.island().all_reduce(sums).wait();
  HostAllGather islands(mesh.bridge(), mesh.device(), sums);
  return record_of_islands(set, step, islands.read<double>(), sums.numel(), loss.get(),
                           islands_differ);
}

}  // namespace braid
