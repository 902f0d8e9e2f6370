#pragma once

#include "parallel/mesh.h"
#include "runtime/data/batch_loader.h"
#include "runtime/data/datasets.h"

namespace braid {

// Computes a reference model's log-probabilities of the preference pairs that a job will meet and
// that are not yet known, by forward passes in the job's own layout. They are batched as the job
// will batch them, so the first step's margins are exactly zero.
class ReferencePass {
 public:
  // `shape` has the size of the pass's batches. `known` must outlive it.
  ReferencePass(BatchShape shape, const Mesh& mesh, ReferenceLogProbs& known)
      : shape_(shape), mesh_(mesh), known_(known) {}

  // These three add pairs to compute. All ranks must add the same.
  void add(const SampleOrder& order, const BatchLoader::Sampler& sampler);
  void add(const SampleOrder& order, Interval sample_ids);
  void add(const std::vector<ValidationSet>& sets, int64_t samples_of_each);

  int64_t pairs() const { return std::ssize(added_); }

  // All ranks must call. `forward` runs the reference on micro-batches. After each batch but the
  // last, `goes_on` gets the count of pairs done, and must answer alike on all ranks. Returns
  // whether all are done.
  using Forward = std::function<void(std::span<const Batch>)>;
  bool run(const Forward& forward, const std::function<bool(int64_t done)>& goes_on = nullptr);

 private:
  using Pairs = std::vector<SampleOrder::Choice>;

  void run_batch(std::span<const SampleOrder::Choice> pairs, int64_t batch, const Forward& forward);

  BatchShape shape_;
  const Mesh& mesh_;
  ReferenceLogProbs& known_;
  std::vector<Pairs> lists_;  // no batch has pairs of two
  std::set<int64_t> added_;   // their keys
};

}  // namespace braid
