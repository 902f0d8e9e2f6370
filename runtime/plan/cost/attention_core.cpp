#include "runtime/plan/cost/attention_core.h"

#include <cmath>

#include "kernels/attention_backend.h"
#include "kernels/cpu/microkernel.h"
#include "parallel/context/halo.h"

namespace braid::cost {
namespace {

// In tokens. The traffic is the first context rank's, and the buffer the last's, which is largest.
struct HaloSizes {
  HaloSizes(int64_t length, int ranks, int64_t window) {
    const auto [front, back] = Halo({length, {ranks - 1, ranks}}, window).chunks();
    buffer = back.rows().end;
    chunk_keys = back.keys.size();
    for (const Halo::Piece& piece : Halo({length, {0, ranks}}, window).pieces()) {
      if (piece.owner != piece.user)
        (piece.owner == 0 ? lent : borrowed) += piece.users_rows.size();
    }
  }

  int64_t buffer;
  int64_t chunk_keys;
  int64_t lent = 0;
  int64_t borrowed = 0;
};

class ExactAttentionCore final : public AttentionCore {
 public:
  ExactAttentionCore(const AttentionOp& op, RankSimulator& sim) : op_(op), sim_(sim) {}

  void forward(std::vector<Tensor>& saved) override {
    halo_ ? halo_forward(saved) : ring_forward(saved);
  }

  AsyncTensor send_kv() override {
    if (load_.topology.context == 1) return {};
    sim_.memory_kernel(2 * bytes(kv_));
    if (!halo_) return ring_pass(sim_.allocate(bytes(kv_)), bytes(kv_));
    return sim_.begin({Axis::context, CommOp::Kind::ring_pass, kv_bytes(halo_->lent)},
                      sim_.allocate(kv_bytes(halo_->buffer)));
  }

  Tensor backward(AsyncTensor kv) override {
    return halo_ ? halo_backward(*halo_, sim_.get(std::exchange(kv, {})))
                 : ring_backward(std::move(kv));
  }

 private:
  // Of `width` elements for each token.
  int64_t bytes(int64_t width) const { return load_.tokens() * width * load_.element(); }
  int64_t floats(int64_t width) const { return load_.tokens() * width * kFloatBytes; }

  void ring_forward(std::vector<Tensor>& saved) {
    AsyncTensor kv = send_kv();
    for (const int64_t size : {floats(heads_), bytes(outputs_)})
      saved.push_back(sim_.allocate(size));
    attend(/*is_backward=*/false);
    join_documents(queries_);
    if (load_.topology.context == 1) return;
    const int64_t in_fp32 = load_.element() < kFloatBytes ? floats(outputs_) : 0;
    const Tensor sums = sim_.allocate(in_fp32);
    for_each_ring_step(std::move(kv), [&] {
      const Tensor partial = sim_.allocate(bytes(outputs_) + floats(heads_));
      attend(/*is_backward=*/false, /*is_causal=*/false);
      if (!load_.fuses) sim_.temporary(in_fp32 + 2 * floats(heads_));
      sim_.memory_kernel(bytes(outputs_) + 2 * floats(outputs_));
    });
  }

  Tensor ring_backward(AsyncTensor kv) {
    const auto attend_backward = [&](bool is_causal) {
      Tensor gradients = sim_.allocate(bytes(qkv_));
      attend(/*is_backward=*/true, is_causal);
      return gradients;
    };
    const auto of_own_keys = [&] {
      Tensor gradients = attend_backward(/*is_causal=*/true);
      join_documents(qkv_);
      return gradients;
    };
    if (load_.topology.context == 1) return of_own_keys();
    const Tensor dq = sim_.allocate(floats(queries_));
    AsyncTensor incoming_dkv;
    for_each_ring_step(std::move(kv), [&] {
      const Tensor dkv = sim_.allocate(floats(kv_));
      attend_backward(/*is_causal=*/false);
      sim_.memory_kernel(bytes(queries_ + kv_ / 2) + 2 * floats(queries_) + 4 * floats(kv_));
      sim_.get(incoming_dkv);
      incoming_dkv = ring_pass(dkv, floats(kv_));
    });
    Tensor gradients = of_own_keys();
    sim_.get(incoming_dkv);
    // To add fp32 to bf16, a CPU makes an fp32 copy and an fp32 result.
    if (!load_.on_gpu && load_.element() < kFloatBytes) sim_.temporary(2 * floats(queries_));
    sim_.memory_kernel(2 * bytes(qkv_) + floats(qkv_));
    return gradients;
  }

  int64_t kv_bytes(int64_t tokens) const { return load_.samples * tokens * kv_ * load_.element(); }

  // Each chunk's results are concatenated.
  void halo_forward(std::vector<Tensor>& saved) {
    const Tensor keys = sim_.get(send_kv());
    const Tensor parts = sim_.allocate(floats(heads_) + bytes(queries_));
    attend(/*is_backward=*/false);
    for (const int64_t size : {floats(heads_), bytes(outputs_)})
      saved.push_back(sim_.allocate(size));
    sim_.memory_kernel(2 * bytes(queries_));
  }

  Tensor halo_backward(const HaloSizes& halo, const Tensor& /*buffer*/) {
    const Tensor dq = sim_.allocate(bytes(queries_));
    {
      const Tensor of_chunk = sim_.allocate(bytes(queries_) / 2 + kv_bytes(halo.chunk_keys));
      attend(/*is_backward=*/true);
    }
    sim_.temporary(kv_bytes(halo.lent) + bytes(kv_));
    sim_.communicate({Axis::context, CommOp::Kind::ring_pass, kv_bytes(halo.borrowed)});
    sim_.memory_kernel(2 * bytes(queries_) + 6 * bytes(kv_));
    const Tensor joined = sim_.allocate(bytes(kv_));
    return std::make_shared<std::array<Tensor, 2>>(std::array{dq, sim_.allocate(bytes(kv_))});
  }

  AsyncTensor ring_pass(const Tensor& tensor, int64_t size) {
    return sim_.begin({Axis::context, CommOp::Kind::ring_pass, size}, sim_.allocate(size), tensor);
  }

  void for_each_ring_step(AsyncTensor kv, const std::function<void()>& step) {
    for (int hops = 1; hops < load_.topology.context; ++hops) {
      const Tensor received = sim_.get(kv);
      if (hops + 1 < load_.topology.context) kv = ring_pass(received, bytes(kv_));
      step();
    }
  }

  // A GPU accumulates dQ in fp32. LibTorch's CPU kernel has a tile of scores in fp32 and in the
  // operands' dtype, and in backward another for their gradient. It takes isolated documents one
  // by one, and those are assumed to be short.
  int64_t fused_workspace(bool is_backward) const {
    if (load_.on_gpu) return (is_backward ? floats(queries_) : 0) + padded_bytes(is_backward);
    if (load_.isolates_documents || is_special_) return 0;
    const int64_t length = load_.length;
    const int64_t rows = length >= 768 ? 256 : std::min<int64_t>(length >= 192 ? 64 : 32, length);
    const int64_t element = kFloatBytes + load_.element() % kFloatBytes;
    return (is_backward ? 2 : 1) * rows * std::min<int64_t>(length, 512) * element;
  }

  // For heads that Braid's CPU kernel cannot take, each document's results are then concatenated.
  void join_documents(int64_t width) {
    if (!load_.on_gpu && load_.fuses_attention && load_.isolates_documents && !is_special_ &&
        !has_cpu_tiles_)
      sim_.temporary(bytes(width));
  }

  // A GPU's copies with equal head sizes: the values and the output, and their gradients.
  int64_t padded_bytes(bool is_backward) const {
    if (op_.heads.size == op_.heads.value_size) return 0;
    return (is_backward ? 4 : 2) * bytes(heads_ * op_.heads.widest());
  }

  bool is_fused(bool is_causal) const {
    if (!load_.fuses_attention) return false;
    if (!load_.on_gpu) return (has_cpu_tiles_ && is_causal) || !is_special_;
    return load_.element() < kFloatBytes && op_.soft_cap == 0 &&
           supports_gpu_attention(op_.heads.widest(), load_.length);
  }

  // Two score matrices for each head, or three with a soft cap; the operands in fp32, with the keys
  // repeated for each query head; and in backward dK and dV in fp32.
  int64_t reference_workspace(int64_t rows, int64_t keys, int64_t all_keys,
                              bool is_backward) const {
    const int64_t scores = (op_.soft_cap > 0 ? 3 : 2) * heads_ * rows * keys;
    const int64_t operands = queries_ * (rows + keys);
    if (!is_backward) return (scores + operands) * kFloatBytes;
    const int64_t sums = load_.samples * all_keys * kv_ * (kFloatBytes - load_.element());
    return (scores + operands + queries_ * rows) * kFloatBytes + sums;
  }

  // The causal step on a rank's own keys is as much work as each unmasked step of the ring.
  void attend(bool is_backward, bool is_causal = true) {
    const int64_t length = load_.length;
    const int64_t window = op_.window;
    const int64_t gemms = is_backward ? 4 : 2;
    const double mean_keys = op_.mean_keys(halo_ ? load_.model.sequence_length : length);
    if (is_fused(is_causal)) {
      sim_.temporary(fused_workspace(is_backward));
      const int64_t widths = load_.on_gpu ? 2 * heads_ * op_.heads.widest() : queries_ + outputs_;
      const double flops = mean_keys * static_cast<double>(gemms * load_.tokens() * widths);
      return sim_.attend(flops, window > 0 ? std::min(2 * window, length) : length, is_backward);
    }
    // The reference kernel takes a block of one sample's queries at a time.
    const int64_t rows = std::min(kReferenceQueryBlock, halo_ ? length / 2 : length);
    const int64_t all_keys = halo_ ? halo_->chunk_keys : length / (is_causal ? 1 : 2);
    const int64_t keys = window > 0 ? std::min(rows + window - 1, all_keys) : all_keys;
    sim_.temporary(reference_workspace(rows, keys, all_keys, is_backward));
    const int64_t blocks = load_.samples * divide_up(length, rows);
    const int64_t mean_width = std::min(static_cast<int64_t>(mean_keys) + rows / 2, keys);
    sim_.gemm(Precision::fp32, {rows, op_.heads.size, mean_width}, 0,
              blocks * heads_ * (is_backward ? 5 : 2));
    sim_.memory_kernel(blocks * heads_ * rows * mean_width * kFloatBytes * 4 * gemms);
  }

  AttentionOp op_;
  RankSimulator& sim_;
  const Workload& load_ = sim_.load;
  bool has_cpu_tiles_ = std::gcd(op_.heads.size, op_.heads.value_size) % cpu::kColumnStep == 0;
  // LibTorch's CPU kernel has none of these.
  bool is_special_ = op_.window > 0 || op_.soft_cap > 0 || op_.heads.size != op_.heads.value_size;
  std::optional<HaloSizes> halo_ = op_.window > 0 && load_.topology.context > 1
                                       ? std::optional(HaloSizes(load_.model.sequence_length,
                                                                 load_.topology.context,
                                                                 op_.window))
                                       : std::nullopt;
  int64_t heads_ = op_.heads.queries;
  int64_t queries_ = heads_ * op_.heads.size;  // this and those below are widths
  int64_t outputs_ = heads_ * op_.heads.value_size;
  int64_t kv_ = op_.heads.keys * (op_.heads.size + op_.heads.value_size);
  int64_t qkv_ = queries_ + kv_;
};

}  // namespace

std::unique_ptr<AttentionCore> AttentionCore::of(const AttentionOp& op, RankSimulator& sim) {
  return std::make_unique<ExactAttentionCore>(op, sim);
}

}  // namespace braid::cost
