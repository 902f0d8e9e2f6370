#include <algorithm>

#include "parallel/data/data_parallel_strategy.h"

namespace braid {
namespace {

class DdpStrategy final : public DataParallelStrategy {
 public:
  DdpStrategy(ParameterSet& parameters, FlatBuffers buffers)
      : flat_(std::move(buffers)),
        buckets_(flat_.layout.buckets()),
        is_sharded_(flat_.layout.sharding() != Sharding::none),
        // A LibTorch module reads its weights directly, so cannot wait for them.
        gathers_lazily_(flat_.overlap && std::ranges::none_of(parameters, &Parameter::is_adopted)),
        uses_(buckets_.size()),
        uses_left_(buckets_.size()),
        gathers_(buckets_.size()),
        must_wait_(buckets_.size()) {
    for (Parameter& parameter : parameters) bind_parameter(parameter);
  }

  void begin_step(int64_t micro_batches) override {
    for (size_t i = 0; i < uses_.size(); ++i) uses_left_[i] = uses_[i] * micro_batches;
    expect_weights();  // even if already gathered, since this step may be captured
  }

  void finish_gradients() override {
    std::ranges::fill(uses_left_, 0);  // a parameter that was not used has a gradient of zero
    start_complete_buckets();
    for (Pending& reduction : reductions_) reduction.wait();
    reductions_.clear();
  }

  void abandon_recording() override { reductions_.clear(); }

  // In the order that forward needs them.
  void publish_weights() override {
    for (size_t i = buckets_.size(); is_sharded_ && i-- > 0;) {
      gathers_[i] = flat_.layout.replicas_of(buckets_[i])
                        .all_gather(whole(flat_.weights, i),
                                    flat_.layout.owned_part(flat_.weights, buckets_[i]));
    }
    if (!gathers_lazily_) await_weights();
    expect_weights();
  }

  void await_weights() override {
    for (Pending& gather : gathers_) gather.wait();
  }

 private:
  at::Tensor whole(const at::Tensor& flat, size_t bucket) const {
    return flat.narrow(0, buckets_[bucket].range.begin, buckets_[bucket].range.size());
  }

  void bind_parameter(Parameter& parameter) {
    const size_t bucket = flat_.layout.bucket_of(parameter);
    const auto view_of = [&](const at::Tensor& flat) {
      return flat_.layout.view_in_bucket(whole(flat, bucket), parameter);
    };
    uses_[bucket] += std::ssize(parameter.layers());
    parameter.bind({[this, bucket, weight = view_of(flat_.weights)] {
                      await_bucket(bucket);
                      return weight;
                    },
                    [gradient = view_of(flat_.gradients)] { return gradient; },
                    [this, bucket] { count_use(bucket); }});
  }

  void expect_weights() { must_wait_.assign(buckets_.size(), gathers_lazily_ && is_sharded_); }

  void await_bucket(size_t bucket) {
    if (!must_wait_[bucket]) return;
    must_wait_[bucket] = false;
    flat_.mesh.graph_segmenter().on_host([this, bucket] { gathers_[bucket].wait(); });
  }

  void count_use(size_t bucket) {
    require(--uses_left_[bucket] >= 0, "a parameter was used more often than it was declared");
    if (flat_.overlap) start_complete_buckets();
  }

  // Always in bucket order, so that the ranks' collectives match whichever completes first.
  void start_complete_buckets() {
    for (size_t i = reductions_.size(); i < buckets_.size() && uses_left_[i] == 0; ++i) {
      const Communicator& replicas = flat_.layout.replicas_of(buckets_[i]);
      const at::Tensor terms = whole(flat_.gradients, i);
      const at::Tensor sum = flat_.layout.owned_part(flat_.gradients, buckets_[i]);
      reductions_.push_back(is_sharded_ ? replicas.reduce_scatter(sum, terms)
                                        : replicas.all_reduce(terms));
    }
  }

  FlatBuffers flat_;
  const std::vector<Bucket>& buckets_;
  bool is_sharded_;
  bool gathers_lazily_;
  std::vector<int64_t> uses_;  // in one micro-batch; all these are by bucket
  std::vector<int64_t> uses_left_;
  std::vector<Pending> gathers_;
  std::vector<bool> must_wait_;
  std::vector<Pending> reductions_;  // those started so far
};

}  // namespace

std::unique_ptr<DataParallelStrategy> ddp_strategy(ParameterSet& parameters,
                                                   const FlatBuffers& buffers) {
  return std::make_unique<DdpStrategy>(parameters, buffers);
}

}  // namespace braid
