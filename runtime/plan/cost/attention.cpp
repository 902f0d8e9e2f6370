#include "runtime/plan/cost/attention.h"

#include "kernels/attention_backend.h"

namespace braid::cost {

Attention::Attention(const Architecture& model, const BlockSpec& spec, RankSimulator& rank)
    : spec_(spec),
      rank_(rank),
      sim_(rank.sim),
      load_(rank.load),
      heads_(model.heads / load_.topology.tensor),
      head_size_(model.head_dim),
      queries_(heads_ * head_size_),
      keys_(divide_up(model.kv_heads, load_.topology.tensor) * head_size_),
      projected_(outputs_of(spec.qkv.weight)),
      rotates_(model.rope.has_value()) {}

Tensor Attention::forward(const Tensor& input, Saved& saved) {
  saved.input = input;
  saved.qkv = rank_.column_forward(spec_.qkv);
  if (projected_ < queries_ + 2 * keys_)
    saved.qkv = swap_shared_heads(CommOp::Kind::all_gather, queries_ + 2 * keys_);
  if (spec_.qk_norm) {
    saved.qk_norm =
        sim_.allocate(bytes(queries_ + keys_) + 2 * floats((queries_ + keys_) / head_size_));
    pass_through_head_norms();
  }
  if (rotates_) sim_.memory_kernel(2 * bytes(queries_ + keys_));
  ring_forward(saved);
  saved.delivered = make_proj_input(saved);
  return rank_.row_forward(spec_.attention_output);
}

Tensor Attention::backward(const Tensor& gradient, const Saved& saved) {
  AsyncTensor keys = send_keys();
  Tensor pull = rank_.row_backward(spec_.attention_output, gradient,
                                   saved.delivered ? saved.delivered : make_proj_input(saved));
  {
    const Tensor gradients = ring_backward(std::move(keys));
    const bool shares_heads = projected_ < queries_ + 2 * keys_;
    const bool is_delivered = !shares_heads && !spec_.qk_norm;
    const int64_t element = is_delivered ? load_.operand() : load_.element();
    Tensor joined = sim_.allocate(load_.tokens() * (queries_ + 2 * keys_) * element);
    sim_.memory_kernel(load_.tokens() * (queries_ + 2 * keys_) * (load_.element() + element));
    if (spec_.qk_norm) pass_through_head_norms();
    if (shares_heads) joined = swap_shared_heads(CommOp::Kind::reduce_scatter, projected_);
    if (!is_delivered && load_.is_fp8()) joined = sim_.allocate(load_.tokens() * projected_);
    pull = joined;
  }
  return rank_.column_backward(spec_.qkv, pull, saved.input);
}

Tensor Attention::swap_shared_heads(CommOp::Kind kind, int64_t width) {
  const int64_t all_slices = load_.topology.tensor * bytes(projected_ - queries_);
  rank_.need_scratch("slices of keys and values", all_slices);
  sim_.communicate({Axis::tensor, kind, all_slices});
  Tensor result = sim_.allocate(bytes(width));
  if (kind == CommOp::Kind::all_gather) sim_.temporary(bytes(2 * keys_));
  sim_.memory_kernel(2 * bytes(width));
  return result;
}

// Each part is copied out, normalised and copied back.
void Attention::pass_through_head_norms() {
  sim_.temporary(bytes(queries_));
  for (const int64_t width : {queries_, keys_}) sim_.memory_kernel(6 * bytes(width));
}

Tensor Attention::make_proj_input(const Saved& saved) {
  if (!load_.is_fp8()) return saved.output;
  sim_.memory_kernel(bytes(queries_) + load_.tokens() * queries_);
  return sim_.allocate(load_.tokens() * queries_);
}

void Attention::ring_forward(Saved& saved) {
  AsyncTensor keys = send_keys();
  saved.output = sim_.allocate(bytes(queries_));
  saved.log_sum_exp = sim_.allocate(floats(heads_));
  attend(/*is_backward=*/false);
  if (load_.topology.context == 1) return;
  const int64_t widened = load_.element() < kFloatBytes ? floats(queries_) : 0;
  const Tensor sums = sim_.allocate(widened);
  go_round(std::move(keys), [&] {
    const Tensor further = sim_.allocate(bytes(queries_) + floats(heads_));
    attend(/*is_backward=*/false);
    sim_.temporary(widened + 2 * floats(heads_));
    sim_.memory_kernel(bytes(queries_) + 3 * floats(queries_));
  });
}

Tensor Attention::ring_backward(AsyncTensor keys) {
  const auto gradients_of = [&](int64_t width) {
    Tensor gradients = sim_.allocate(bytes(width));
    attend(/*is_backward=*/true);
    return gradients;
  };
  if (load_.topology.context == 1) return gradients_of(queries_ + 2 * keys_);
  const Tensor of_queries = sim_.allocate(floats(queries_));
  AsyncTensor following;
  go_round(std::move(keys), [&] {
    const Tensor of_visitors = sim_.allocate(floats(2 * keys_));
    gradients_of(queries_ + 2 * keys_);
    sim_.memory_kernel(bytes(queries_ + keys_) + 2 * floats(queries_) + 4 * floats(2 * keys_));
    rank_.get(following);
    following = pass_on(of_visitors, floats(2 * keys_));
  });
  Tensor gradients = gradients_of(queries_ + 2 * keys_);
  rank_.get(following);
  // To add floats to them, a CPU widens them and has a float result.
  if (!load_.on_gpu && load_.element() < kFloatBytes) sim_.temporary(2 * floats(queries_));
  sim_.memory_kernel(2 * bytes(queries_ + 2 * keys_) + floats(queries_ + 2 * keys_));
  return gradients;
}

AsyncTensor Attention::send_keys() {
  if (load_.topology.context == 1) return {};
  sim_.memory_kernel(2 * bytes(2 * keys_));
  return pass_on(sim_.allocate(bytes(2 * keys_)), bytes(2 * keys_));
}

AsyncTensor Attention::pass_on(const Tensor& tensor, int64_t size) {
  return rank_.begin({Axis::context, CommOp::Kind::ring_pass, size}, sim_.allocate(size), tensor);
}

void Attention::go_round(AsyncTensor keys, const std::function<void()>& visit) {
  for (int hops = 1; hops < load_.topology.context; ++hops) {
    const Tensor visiting = rank_.get(keys);
    if (hops + 1 < load_.topology.context) keys = pass_on(visiting, bytes(2 * keys_));
    visit();
  }
}

// A GPU sums the queries' gradient in float. LibTorch's CPU kernel has a tile of scores in float
// and in the operands' type, and in backward another for their gradient. It takes isolated
// documents one by one, and they are taken to be short.
int64_t Attention::fused_workspace(bool is_backward) const {
  if (load_.on_gpu) return is_backward ? floats(queries_) : 0;
  if (load_.isolates_documents) return 0;
  const int64_t length = load_.length;
  const int64_t rows = length >= 768 ? 256 : std::min<int64_t>(length >= 192 ? 64 : 32, length);
  const int64_t element = kFloatBytes + load_.element() % kFloatBytes;
  return (is_backward ? 2 : 1) * rows * std::min<int64_t>(length, 512) * element;
}

void Attention::attend(bool is_backward) {
  const int64_t length = load_.length;
  const int64_t products = is_backward ? 4 : 2;
  const bool suits_gpu =
      load_.element() < kFloatBytes && supports_gpu_attention(head_size_, length);
  if (load_.fuses_attention && (suits_gpu || !load_.on_gpu)) {
    sim_.temporary(fused_workspace(is_backward));
    const double flops = static_cast<double>(products * load_.tokens() * queries_);
    return sim_.attend(flops * static_cast<double>(length), length, is_backward);
  }
  // One sample at a time, it holds two matrices of scores for each head.
  const int64_t scores = heads_ * length * length * kFloatBytes;
  sim_.temporary(2 * scores);
  sim_.gemm(Precision::fp32, {length, head_size_, length}, 0,
            load_.samples * heads_ * (is_backward ? 5 : 2));
  sim_.memory_kernel(load_.samples * scores * 4 * products);
}

}  // namespace braid::cost
