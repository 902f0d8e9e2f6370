#pragma once

#include <functional>
#include "optimizer/config.h"

#include "parallel/tensor/specs.h"
#include "runtime/model/architecture.h"
#include "runtime/plan/cost/cost_simulator.h"

namespace braid::cost {

using Tensor = CostSimulator::Tensor;

inline constexpr int64_t kFloatBytes = 4;
inline constexpr int64_t kIndexBytes = 8;

// One rank's micro-batch, and the options that change what its layers do.
struct Workload {
  const Architecture& model;
  Topology topology;
  int64_t samples = 1;
  int64_t length = 1;  // of a context rank's part of a sample
  Precision precision = Precision::bf16;
  Recompute recompute = Recompute::none;
  bool sequence_parallel = false;
  bool overlap = true;
  bool defers_wgrad = false;
  bool shards_weights = false;
  bool on_gpu = true;
  bool fuses = true;
  bool fuses_attention = true;
  bool isolates_documents = false;
  bool pipelines_tensor = false;  // parallel.tensor_overlap is true; a race can only gain
  bool reduces_in_bf16 = false;
  bool fp8_experts = false;
  OptimizerName optimizer = OptimizerName::adamw;
  bool has_bf16_moments = false;
  bool offloads = false;
  bool has_pairs = false;  // each is two of `samples`, at their longest, and all of them answers

  int64_t tokens() const { return samples * length; }
  int64_t local_tokens() const { return tokens() / (sequence_parallel ? topology.tensor : 1); }
  bool is_fp8() const { return precision == Precision::fp8; }
  Precision non_fp8_precision() const { return is_fp8() ? Precision::bf16 : precision; }

  // Bytes per element: of an activation, and of a linear layer's GEMM operand.
  int64_t element() const { return precision == Precision::fp32 ? kFloatBytes : 2; }
  int64_t operand() const { return is_fp8() ? 1 : element(); }

  // Of a gradient, between data ranks.
  int64_t reduced_element() const { return reduces_in_bf16 ? 2 : kFloatBytes; }

  // The residual stream: all of it, and this rank's part under sequence parallelism.
  int64_t stream_bytes() const { return tokens() * model.hidden * element(); }
  int64_t local_elements() const { return local_tokens() * model.hidden; }
  int64_t local_bytes() const { return local_elements() * element(); }
};

// The local GEMM of a weight matrix, [rows, inputs] to [rows, outputs], as its Placement implies.
struct Linear {
  struct Adapter {
    int64_t rank;
    int64_t outputs;  // local; with experts, of one
  };

  Linear(const Placement& weight, const Workload& load);

  // Whether backward needs its input, and whether that is cast to FP8 on the way there.
  bool needs_input() const { return !is_frozen || !adapters.empty(); }
  int64_t operand(const Workload& load) const {
    return adapters.empty() ? load.operand() : load.element();
  }

  // The width of all its adapters' hidden values.
  int64_t lora_rank() const;

  std::string name;
  bool is_column_parallel;
  bool is_row_parallel;  // if neither, it is replicated, and works on the rank's own tokens
  int64_t rows;
  int64_t outputs;
  int64_t inputs;
  bool is_frozen;
  bool is_nf4;
  std::vector<Adapter> adapters;
  int64_t trainable_rows = 0;  // of a frozen token table
};

using BytesByName = std::map<std::string, int64_t>;

struct AsyncTensor {
  Tensor tensor;
  CostSimulator::PendingComm pending;
};

// Simulates what layers are built from: SequenceParallelRegion, the linear layers and WgradStore.
// It allocates, frees and communicates in their order, as tests/runtime/plan checks.
class RankSimulator : public CostSimulator {
 public:
  RankSimulator(const Hardware& hardware, const Network& network, const Workload& workload)
      : CostSimulator(hardware, network), load(workload) {}

  // Starts communication, and waits at once if the layout has no overlap.
  AsyncTensor begin(const CommOp& comm, const Tensor& result, const Tensor& source = {});
  Tensor get(AsyncTensor& async);
  Tensor get(AsyncTensor&& async) { return get(async); }

  // The tensor group's all-gather of tokens, and its all-reduce or reduce-scatter. `width` is the
  // residual stream's unless given.
  AsyncTensor gather(int64_t element, std::optional<int64_t> width = {});
  AsyncTensor sum(const Tensor& term, std::optional<int64_t> width = {});
  void gather_stream() { get(gather(load.element())); }

  // Dropout on the residual stream if `drops`, and a cast to `element` bytes. May return `input`.
  Tensor dropout_and_cast(const Tensor& input, bool drops, int64_t element);

  // Without its adapters; see lora_costs.h. `linear` must outlive run_deferred().
  Tensor forward(const Linear& linear);
  Tensor backward(const Linear& linear, const Tensor& gradient, const Tensor& input);

  // A copy of the weight in the model's dtype, if it is held in NF4.
  Tensor dequantize(const Linear& linear);

  // Holds or makes the FP8 copies of a weight.
  void cast_weight(const Linear& linear, bool is_transposed);

  // GEMMs that are never in FP8. With `count` weights, each has that many rows.
  void plain_gemm(int64_t rows, int64_t inputs, int64_t outputs, int64_t count = 1);
  void accumulate_wgrad(int64_t rows, int64_t inputs, int64_t outputs);

  // Bytes. For a small bf16 wgrad, a CPU makes fp32 copies of the operands.
  int64_t wgrad_workspace(int64_t rows, int64_t inputs, int64_t outputs) const;

  // Runs `wgrad` now, or for zero-bubble keeps it, with the tensors that it has captured.
  void run_or_defer(std::function<void()> wgrad);
  void run_deferred();

  void need_scratch(const std::string& name, int64_t bytes);

  const Workload& load;
  BytesByName scratch;
  BytesByName fp8_weights;  // cached through a step

 private:
  Tensor local_gemm(const Linear& linear, bool is_dgrad);
  Tensor prepare_gemm(const Linear& linear, bool is_dgrad);
  void gemm_of_rows(const Linear& linear, bool is_dgrad, int64_t rows);
  Tensor gather_and_gemm(const Linear& linear, bool is_dgrad, int64_t width);
  Tensor gemm_and_sum(const Linear& linear, bool is_dgrad, int64_t width);
  void gemm_and_all_reduce_pieces(const Linear& linear, bool is_dgrad, int64_t width);
  void accumulate_wgrad(const Linear& linear);

  std::vector<std::function<void()>> deferred_;
};

}  // namespace braid::cost
