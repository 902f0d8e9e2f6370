#include "kernels/gemm/cudnn_fusions.h"

#include <ATen/cudnn/Handle.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAException.h>
#include <c10/util/ScopeExit.h>
#include <cudnn_frontend.h>

#include "utils/gpu.h"
#include "utils/text.h"

namespace braid {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;
using Mode = fe::PointwiseMode_t;

// Each takes a second or so to compile.
constexpr int64_t kMaxPlans = 3;

enum Slot : uint8_t { left = 1, right, bias, gates, pre_act, gates_out, pre_act_out, post_act_out };

// The graph's inputs and outputs. With SwiGLU, `pre_act` is only the values' half: a forward tile
// would need columns from both halves, so a plain GEMM computes the gates first.
struct Operands {
  explicit Operands(const FusedGemmArgs& fusion) {
    const bool gated = fusion.activation == Activation::swiglu;
    const int64_t rows = fusion.left.size(0);
    const int64_t whole = (fusion.is_backward() ? fusion.pre_act : fusion.right).size(1);
    const int64_t width = gated ? whole / 2 : whole;
    const auto first = [&](const at::Tensor& all) { return all.narrow(-1, 0, width); };
    const auto last = [&](const at::Tensor& all) { return all.narrow(-1, whole - width, width); };
    result.pre_act = at::empty({rows, whole}, fusion.left.options());
    slots = {{left, fusion.left}, {pre_act_out, last(result.pre_act)}};
    if (fusion.is_backward()) {
      slots.insert({{right, fusion.right}, {pre_act, last(fusion.pre_act)}});
      if (gated) slots.insert({{gates, first(fusion.pre_act)}, {gates_out, first(result.pre_act)}});
      return;
    }
    result.post_act = at::empty({rows, width}, fusion.left.options());
    slots.insert({{right, last(fusion.right)}, {post_act_out, result.post_act}});
    if (fusion.bias.defined()) slots[bias] = last(fusion.bias).unsqueeze(0);
    if (!gated) return;
    slots[gates] = first(result.pre_act);
    gate_gemm.emplace(GemmArgs{fusion.left, first(fusion.right), slots[gates],
                               fusion.bias.defined() ? first(fusion.bias) : at::Tensor()});
  }

  std::map<Slot, at::Tensor> slots;
  std::optional<GemmArgs> gate_gemm;
  ActivationPair result;
};

class GraphWriter {
 public:
  GraphWriter(Graph& graph, const Operands& operands) : graph_(graph), slots_(operands.slots) {
    graph.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  void write() {
    const Node matmul = graph_.matmul(input(left), input(right), fe::graph::Matmul_attributes());
    slots_.contains(pre_act) ? write_backward(matmul) : write_forward(matmul);
  }

 private:
  void write_forward(const Node& matmul) {
    const Node sum = slots_.contains(bias) ? apply(Mode::ADD, matmul, input(bias)) : matmul;
    output(pre_act_out, apply(Mode::IDENTITY, sum));
    output(post_act_out, slots_.contains(gates) ? apply(Mode::MUL, sum, swish(input(gates)))
                                                : apply(Mode::GELU_APPROX_TANH_FWD, sum));
  }

  void write_backward(const Node& dy) {
    if (!slots_.contains(gates))
      return output(pre_act_out, apply(Mode::GELU_APPROX_TANH_BWD, dy, input(pre_act)));
    const Node gate = input(gates);
    output(gates_out, apply(Mode::SWISH_BWD, apply(Mode::MUL, dy, input(pre_act)), gate));
    output(pre_act_out, apply(Mode::MUL, dy, swish(gate)));
  }

  Node swish(const Node& gate) { return apply(Mode::SWISH_FWD, gate); }

  template <class... Nodes>
  Node apply(Mode mode, const Nodes&... inputs) {
    return graph_.pointwise(inputs..., fe::graph::Pointwise_attributes().set_mode(mode));
  }

  // cuDNN's matrices come in batches, here of one.
  void describe(fe::graph::Tensor_attributes& node, Slot slot) const {
    const at::Tensor& matrix = slots_.at(slot);
    const int64_t extent =
        std::max(matrix.size(0) * matrix.stride(0), matrix.size(1) * matrix.stride(1));
    node.set_uid(slot)
        .set_dim({1, matrix.size(0), matrix.size(1)})
        .set_stride({extent, matrix.stride(0), matrix.stride(1)})
        .set_data_type(fe::DataType_t::BFLOAT16);
  }

  Node input(Slot slot) {
    fe::graph::Tensor_attributes node;
    describe(node, slot);
    return graph_.tensor(node);
  }

  void output(Slot slot, const Node& node) const { describe(node->set_output(true), slot); }

  Graph& graph_;
  const std::map<Slot, at::Tensor>& slots_;
};

void check(fe::error_t status) {
  if (status.is_bad()) throw std::runtime_error(concat("cuDNN: ", status.get_message()));
}

// Null if cuDNN offers no plan.
std::shared_ptr<Graph> graph_with_plans(const Operands& operands) {
  auto graph = std::make_shared<Graph>();
  GraphWriter(*graph, operands).write();
  check(graph->validate());
  const bool has_plans = graph->build_operation_graph(at::native::getCudnnHandle()).is_good() &&
                         graph->create_execution_plans({fe::HeurMode_t::A}).is_good() &&
                         graph->check_support().is_good();
  return has_plans ? graph : nullptr;
}

bool is_aligned(const Operands& operands) {
  return std::ranges::all_of(operands.slots, [](const auto& slot) {
    const at::Tensor& matrix = slot.second;
    return reinterpret_cast<uintptr_t>(matrix.const_data_ptr()) % 16 == 0 &&
           std::max(matrix.stride(0), matrix.stride(1)) % 8 == 0;
  });
}

// cuDNN's front end warms a plan up in a stream capture, which it leaves open if cudaMalloc fails.
// On its own blocking stream, that would fail all later work on the default stream.
std::shared_ptr<Graph> deserialize(const std::string& bytes) {
  cudnnContext* const handle = at::native::getCudnnHandle();
  cudaStream_t stream = nullptr;
  C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const auto clean_up = c10::make_scope_exit([&] {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaGraph_t unfinished = nullptr;
    cudaStreamIsCapturing(stream, &status);
    if (status != cudaStreamCaptureStatusNone) cudaStreamEndCapture(stream, &unfinished);
    if (unfinished != nullptr) cudaGraphDestroy(unfinished);
    cudnnSetStream(handle, static_cast<cudaStream_t>(current_gpu_stream()));
    cudaStreamDestroy(stream);
    cudaGetLastError();  // or the next kernel's launch would report it
  });
  cudnnSetStream(handle, stream);
  auto graph = std::make_shared<Graph>();
  check(graph->deserialize(handle, std::vector<uint8_t>(bytes.begin(), bytes.end())));
  return graph;
}

}  // namespace

FusedGemm load_cudnn_fusion(const GemmAlgo& gemm, const at::Tensor& workspace,
                            const std::string& bytes) {
  const std::shared_ptr<Graph> graph = deserialize(bytes);
  if (graph->get_workspace_size() > workspace.numel())
    throw std::runtime_error("cuDNN: the plan needs too large a workspace");
  return [graph, &gemm, workspace](const FusedGemmArgs& fusion) {
    const Operands operands(fusion);
    if (operands.gate_gemm) gemm(*operands.gate_gemm);
    std::unordered_map<int64_t, void*> addresses;
    for (const auto& [slot, tensor] : operands.slots) addresses[slot] = tensor.data_ptr();
    check(graph->execute(at::native::getCudnnHandle(), addresses, workspace.data_ptr()));
    return operands.result;
  };
}

std::vector<CompiledFusion> compile_cudnn_fusions(const FusedGemmArgs& fusion, const GemmAlgo& gemm,
                                                  const at::Tensor& workspace) {
  if (fusion.left.scalar_type() != at::kBFloat16) return {};
  const Operands operands(fusion);
  const std::shared_ptr<Graph> graph = is_aligned(operands) ? graph_with_plans(operands) : nullptr;
  std::vector<CompiledFusion> compiled;
  std::exception_ptr failure;
  for (int64_t i = 0; graph && i < graph->get_execution_plan_count(); ++i) {
    if (std::ssize(compiled) == kMaxPlans) break;
    try {
      check(graph->build_plan_at_index(i));
      std::vector<uint8_t> stored;
      check(graph->serialize(stored));
      // Load it from its bytes, as later runs will, and run it once: a plan that builds may still
      // fail to launch.
      const std::string bytes(stored.begin(), stored.end());
      const FusedGemm run = load_cudnn_fusion(gemm, workspace, bytes);
      run(fusion);
      compiled.push_back({run, bytes});
    } catch (const std::exception&) {
      failure = std::current_exception();
      cudaGetLastError();
    }
  }
  if (compiled.empty() && failure) std::rethrow_exception(failure);
  return compiled;
}

}  // namespace braid
