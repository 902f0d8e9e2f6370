#include "runtime/job/reference_pass.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include "runtime/data/pair_collator.h"
#include "utils/upload.h"

namespace braid {

void ReferencePass::add(const SampleOrder& order, const BatchLoader::Sampler& sampler) {
  Pairs& list = lists_.emplace_back();
  std::set<std::pair<const Samples*, int64_t>> met;
  // Once it has met every pair, later epochs add none.
  for (auto batch = sampler(); batch && std::ssize(met) < order.per_epoch(); batch = sampler()) {
    for (int64_t id = batch->sample_ids.begin; id < batch->sample_ids.end; ++id) {
      const SampleOrder::Choice pair = order.at(id);
      if (!met.emplace(pair.samples, pair.index).second) continue;
      const int64_t key = ReferenceLogProbs::key_of(pair);
      if (!known_.contains(key) && added_.insert(key).second) list.push_back(pair);
    }
  }
}

void ReferencePass::add(const SampleOrder& order, Interval sample_ids) {
  std::optional whole = GlobalBatch{sample_ids};
  add(order, [&] { return std::exchange(whole, std::nullopt); });
}

void ReferencePass::add(const std::vector<ValidationSet>& sets, int64_t samples_of_each) {
  for (const ValidationSet& set : sets)
    add(set.order, Interval{0, std::min(set.order.per_epoch(), samples_of_each)});
}

bool ReferencePass::run(const Forward& forward, const std::function<bool(int64_t)>& goes_on) {
  int64_t done = 0;
  for (const Pairs& list : lists_) {
    const int64_t batch =
        shape_.for_samples(std::ssize(list), mesh_.topology().replicas()).global_batch;
    for (std::span rest = list; !rest.empty();) {
      mesh_.flight_recorder().begin("loading pairs for the reference model");
      const int64_t count = std::min(batch, std::ssize(rest));
      run_batch(rest.first(count), batch, forward);
      rest = rest.subspan(count);
      done += count;
      if (done < pairs() && goes_on && !goes_on(done)) return false;
    }
  }
  return true;
}

void ReferencePass::run_batch(std::span<const SampleOrder::Choice> pairs, int64_t batch,
                              const Forward& forward) {
  BatchShape shape = shape_;
  shape.pairs.reference = nullptr;
  const auto lookup = [&](int64_t id) {
    return id < std::ssize(pairs) ? std::optional(pairs[id]) : std::nullopt;
  };
  PairCollator collator(lookup, shape, mesh_.replica(), mesh_.device());
  const std::shared_ptr<StagedBatch> staged = collator.stage({0, batch});
  staged->read();
  const std::span<const Batch> batches = staged->upload(/*step=*/0);
  forward(batches);

  std::vector<at::Tensor> own;
  for (const Batch& micro_batch : batches) {
    if (micro_batch.pairs) own.push_back(micro_batch.pairs->log_probs);
  }
  at::Tensor all = at::zeros({batch, 2}, own.front().options());
  all.index_copy_(0, upload(collator.own_ids(), mesh_.device()), at::cat(own));
  mesh_.world().all_reduce(all).wait();  // of each pair, one rank has other than zeros
  all = all.cpu();
  const auto values = all.accessor<double, 2>();
  for (int64_t id = 0; id < std::ssize(pairs); ++id) {
    if (!std::isfinite(values[id][0] + values[id][1])) {
      throw InputError("the reference model gives a pair of ",
                       pairs[id].samples->corpus().subject(),
                       " a log-probability that is not finite. Check its weights");
    }
    known_.add(ReferenceLogProbs::key_of(pairs[id]), {values[id][0], values[id][1]});
  }
}

}  // namespace braid
