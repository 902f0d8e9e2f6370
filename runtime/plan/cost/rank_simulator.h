#pragma once

#include <functional>

#include "parallel/tensor/specs.h"
#include "runtime/plan/cost/cost_simulator.h"

// A dry run takes a layer through its passes on a Ledger. Every width comes from the layer's spec.
// Each function here has a namesake among the real layers, makes and frees the same tensors in the
// same order, and starts the same traffic; tests/runtime/plan holds the two together.
namespace braid::cost {

using Tensor = CostSimulator::Tensor;
using PendingComm = CostSimulator::PendingComm;

inline constexpr int64_t kFloatBytes = 4;
inline constexpr int64_t kIndexBytes = 8;

// One micro-batch, as a rank gets it.
struct Workload {
  Topology topology;
  int64_t samples = 1;
  int64_t length = 1;  // of what a context rank holds of a sample
  int64_t hidden = 1;
  Precision precision = Precision::bf16;
  Recompute recompute = Recompute::none;
  bool sequence_parallel = false;
  bool overlap = true;
  bool defers_wgrad = false;  // the weights' gradients
  bool shards_weights = false;
  bool on_gpu = true;
  bool fuses = true;
  bool fuses_attention = true;
  bool isolates_documents = false;

  int64_t tokens() const { return samples * length; }
  int64_t local_tokens() const { return tokens() / (sequence_parallel ? topology.tensor : 1); }
  bool is_fp8() const { return precision == Precision::fp8; }

  // Of what is not cast to FP8.
  Precision non_fp8_precision() const { return is_fp8() ? Precision::bf16 : precision; }

  // The bytes of a number, and of one that has been through a linear layer's outlet.
  int64_t element() const { return precision == Precision::fp32 ? kFloatBytes : 2; }
  int64_t operand() const { return is_fp8() ? 1 : element(); }

  // The residual stream: all of it, and what this rank holds.
  int64_t stream_bytes() const { return tokens() * hidden * element(); }
  int64_t local_elements() const { return local_tokens() * hidden; }
  int64_t local_bytes() const { return local_elements() * element(); }
};

using BytesByName = std::map<std::string, int64_t>;

struct AsyncTensor {
  Tensor tensor;
  PendingComm pending;
};

// What the layers of a dry run share: the Stream, the linear layers and the WgradStore.
class RankSimulator {
 public:
  RankSimulator(CostSimulator& its_sim, const Workload& its_load) : sim(its_sim), load(its_load) {}

  // Waits at once if the layout has no overlap.
  AsyncTensor begin(const CommOp& comm, const Tensor& result, const Tensor& source = {});
  Tensor get(AsyncTensor& async);
  Tensor get(AsyncTensor&& async) { return get(async); }

  // Of numbers of that many bytes.
  AsyncTensor gather(int64_t element);
  AsyncTensor sum(const Tensor& term);

  Tensor column_forward(const AffineSpec& spec);
  Tensor column_backward(const AffineSpec& spec, const Tensor& gradient, const Tensor& input);
  Tensor row_forward(const AffineSpec& spec);
  Tensor row_backward(const AffineSpec& spec, const Tensor& gradient, const Tensor& input);

  // Products that are never cast: [rows, inputs] to [rows, outputs], and the float gradient of
  // that weight. With `count` weights, each has such rows.
  void gemm(int64_t rows, int64_t inputs, int64_t outputs, int64_t count = 1);
  void accumulate_wgrad(int64_t rows, int64_t inputs, int64_t outputs);

  // Runs it now, or keeps it with the tensors that it has captured.
  void run_or_defer(std::function<void()> product);
  void run_deferred();

  void need_scratch(const std::string& name, int64_t bytes);

  CostSimulator& sim;
  const Workload& load;
  BytesByName scratch;
  BytesByName fp8_weights;  // kept through a step

 private:
  enum class Way : uint8_t { forward, backward };

  Tensor product(const Placement& weight, Way way);
  void accumulate_wgrad(const Placement& weight);

  std::vector<std::function<void()>> deferred_;
};

// Of a local matrix, which is [outputs, inputs].
int64_t outputs_of(const Placement& weight);

}  // namespace braid::cost
