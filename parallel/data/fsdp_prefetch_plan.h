#pragma once

#include <algorithm>
#include <set>
#include <vector>

#include "parallel/pass.h"

namespace braid {

// FSDP's prefetch order: which weight buckets to all-gather before each layer's forward and
// backward, and when to free them. It assumes a single pipeline stage.
class FsdpPrefetchPlan {
 public:
  using Buckets = std::set<size_t>;

  FsdpPrefetchPlan(std::vector<Buckets> buckets_by_layer, bool overlap)
      : buckets_by_layer_(std::move(buckets_by_layer)), overlap_(overlap) {}

  const Buckets& buckets_of(int layer) const { return buckets_by_layer_[layer]; }

  void begin_step(int64_t micro_batches) { backwards_left_ = micro_batches; }

  // Call as each layer begins each pass. `comm` runs the collectives, or in the planner costs them.
  template <class Comm>
  void visit(int layer, Pass pass, Comm& comm) {
    if (pass == Pass::backward && layer == last_layer()) --backwards_left_;
    const Buckets own = needed_by(layer, pass);
    Buckets wanted = overlap_ ? needed_by(layer_after(layer, pass), pass) : own;
    wanted.insert(own.begin(), own.end());
    comm.finish_scatters();
    comm.release_weights_except(wanted);
    comm.gather(own);
    comm.gather(wanted);
    comm.scatter_gradients_except(buckets_of(layer));
    if (!overlap_) comm.finish_scatters();
  }

  template <class Comm>
  static void finish_step(Comm& comm) {
    comm.scatter_gradients_except({});
    comm.finish_scatters();
    comm.release_weights_except({});
  }

 private:
  int last_layer() const { return static_cast<int>(buckets_by_layer_.size()) - 1; }

  // The direction reverses at either end of the model, so there the next layer is the previous one.
  int layer_after(int layer, Pass pass) const {
    const bool goes_up = layer == 0 || (pass == Pass::forward && layer < last_layer());
    return std::min(layer + (goes_up ? 1 : -1), last_layer());
  }

  // An embedding's backward reads no weight, so the step's last backward does not prefetch it.
  Buckets needed_by(int layer, Pass pass) const {
    const bool is_ending = pass == Pass::backward && backwards_left_ == 0;
    return is_ending && layer == 0 ? Buckets() : buckets_by_layer_[layer];
  }

  std::vector<Buckets> buckets_by_layer_;
  bool overlap_;
  int64_t backwards_left_ = 0;
};

}  // namespace braid
