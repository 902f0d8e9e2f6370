// cuDNN's back end. Graphs of matmuls and pointwise operations are interpreted; attention gets its
// values from compute/gpu_only.cpp. The real library says which graphs are supported.
#include <nlohmann/json.hpp>

#include "tests/simulated_gpu/api/cudnn_descriptor.h"
#include "tests/simulated_gpu/api/views.h"
#include "tests/simulated_gpu/device/settings.h"
#include "tests/simulated_gpu/device/streams.h"

namespace simulated_gpu {

// For a plan's serialized form.
void to_json(nlohmann::json& json, const CudnnDescriptor& descriptor);
void from_json(const nlohmann::json& json, CudnnDescriptor& descriptor);
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CudnnDescriptor::Attribute, type, count, bytes, descriptors)
void to_json(nlohmann::json& json, const CudnnDescriptor& descriptor) {
  json = std::tie(descriptor.kind, descriptor.attributes);
}
void from_json(const nlohmann::json& json, CudnnDescriptor& descriptor) {
  json.at(0).get_to(descriptor.kind);
  json.at(1).get_to(descriptor.attributes);
}

namespace {

CudnnDescriptor& descriptor_at(void* handle) { return *static_cast<CudnnDescriptor*>(handle); }

size_t element_bytes(cudnnBackendAttributeType_t type) {
  const std::map<cudnnBackendAttributeType_t, size_t> unusual{
      {CUDNN_TYPE_BOOLEAN, 1},  {CUDNN_TYPE_CHAR, 1},   {CUDNN_TYPE_HANDLE, 8},
      {CUDNN_TYPE_INT64, 8},    {CUDNN_TYPE_DOUBLE, 8}, {CUDNN_TYPE_VOID_PTR, 8},
      {CUDNN_TYPE_FRACTION, 16}};
  return unusual.contains(type) ? unusual.at(type) : 4;
}

CudnnDescriptor::Attribute holding(std::vector<CudnnDescriptor> parts) {
  return {CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(parts), {}, std::move(parts)};
}

// One engine, or none.
void answer_heuristics(CudnnDescriptor& heuristics) {
  const CudnnDescriptor& graph = heuristics.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  const bool is_supported =
      cudnn_supports(graph, heuristics.value<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE));
  trace(text("the real cuDNN ", is_supported ? "accepts" : "refuses", " a graph of ",
             graph.attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).count, " operations"));
  const CudnnDescriptor engine{CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                               {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, holding({graph})}}};
  const CudnnDescriptor config{CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                               {{CUDNN_ATTR_ENGINECFG_ENGINE, holding({engine})}}};
  heuristics.attributes[CUDNN_ATTR_ENGINEHEUR_RESULTS] =
      holding(std::vector(is_supported ? 1 : 0, config));
}

// A plan is compiled as it is finalized.
cudnnStatus_t compile(CudnnDescriptor& plan) {
  if (is_broken("cudnn-compile")) return CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
  if (is_broken("slow-compile")) std::this_thread::sleep_for(std::chrono::seconds(3));
  const std::string json = nlohmann::json(plan).dump() + '\0';
  plan.attributes[CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION] = {
      CUDNN_TYPE_CHAR, std::ssize(json), {json.begin(), json.end()}};
  return CUDNN_STATUS_SUCCESS;
}

// Declares to a task what a plan's graph touches at a variant pack's addresses.
class GraphReader {
 public:
  GraphReader(Task& task, const CudnnDescriptor& pack) : task_(task) {
    const auto uids = pack.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto pointers = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    for (size_t i = 0; i < uids.size(); ++i) addresses_[uids[i]] = pointers.at(i);
  }

  CudnnGraph read(const CudnnDescriptor& graph) {
    for (const CudnnDescriptor& node :
         graph.attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).descriptors)
      graph_.nodes.push_back(read_node(node));
    return graph_;
  }

 private:
  CudnnGraph::Node read_node(const CudnnDescriptor& node) {
    const auto in = [&](cudnnBackendAttributeName_t name) {
      return tensor(node.part(name), false);
    };
    const auto out = [&](cudnnBackendAttributeName_t name) {
      return tensor(node.part(name), true);
    };
    if (node.kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
      return {{},
              {in(CUDNN_ATTR_OPERATION_MATMUL_ADESC), in(CUDNN_ATTR_OPERATION_MATMUL_BDESC)},
              out(CUDNN_ATTR_OPERATION_MATMUL_CDESC)};
    }
    if (node.kind != CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      fail("cuDNN's operation ", node.kind, " is not simulated");
    const auto mode = node.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
                          .value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    std::vector<int64_t> inputs;
    for (const auto name :
         {CUDNN_ATTR_OPERATION_POINTWISE_DYDESC, CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
          CUDNN_ATTR_OPERATION_POINTWISE_BDESC}) {
      if (node.attributes.contains(name)) inputs.push_back(in(name));
    }
    const bool is_backward = node.attributes.contains(CUDNN_ATTR_OPERATION_POINTWISE_DXDESC);
    return {mode, inputs,
            out(is_backward ? CUDNN_ATTR_OPERATION_POINTWISE_DXDESC
                            : CUDNN_ATTR_OPERATION_POINTWISE_YDESC)};
  }

  // cuDNN's manual, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT: the pointer must have that alignment.
  int64_t tensor(const CudnnDescriptor& tensor, bool is_output) {
    const auto uid = tensor.value<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    if (!addresses_.contains(uid) || graph_.tensors.contains(uid)) return uid;
    if (address_of(addresses_[uid]) % tensor.value<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) != 0)
      fail("cuDNN does not support a tensor with less alignment than its graph declares");
    const bool is_bf16 =
        tensor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_BFLOAT16;
    graph_.tensors[uid] = touch_view(task_,
                                     {addresses_[uid], is_bf16 ? CUDA_R_16BF : CUDA_R_32F,
                                      tensor.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS),
                                      tensor.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)},
                                     is_output);
    return uid;
  }

  Task& task_;
  std::map<int64_t, void*> addresses_;
  CudnnGraph graph_;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

// A handle points to its stream. The real one allocates device memory.
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(new cudaStream_t());
  return streams().check_unsafe(__func__) == cudaSuccess ? CUDNN_STATUS_SUCCESS
                                                         : CUDNN_STATUS_INTERNAL_ERROR;
}
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return *reinterpret_cast<cudaStream_t*>(handle) = stream, CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  return *stream = *reinterpret_cast<cudaStream_t*>(handle), CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t* handle) {
  return *handle = new CudnnDescriptor{kind}, CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  return delete static_cast<CudnnDescriptor*>(handle), CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  CudnnDescriptor& descriptor = descriptor_at(handle);
  if (descriptor.kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) answer_heuristics(descriptor);
  const bool is_new_plan =
      descriptor.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
      !descriptor.attributes.contains(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION);
  return is_new_plan ? compile(descriptor) : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  CudnnDescriptor& descriptor = descriptor_at(handle);
  const auto* const bytes = static_cast<const uint8_t*>(values);
  if (name == CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION)
    descriptor = nlohmann::json::parse(bytes, bytes + count);
  CudnnDescriptor::Attribute& attribute = descriptor.attributes[name] = {type, count};
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    attribute.bytes.assign(bytes, bytes + count * element_bytes(type));
    return CUDNN_STATUS_SUCCESS;
  }
  for (int64_t i = 0; i < count; ++i)
    attribute.descriptors.push_back(descriptor_at(static_cast<void* const*>(values)[i]));
  return CUDNN_STATUS_SUCCESS;
}

// A number that was never set, such as a workspace's size, is 0. A list is empty.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* count, void* values) {
  const auto& known = descriptor_at(handle).attributes;
  const int64_t numbers = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_INT32 ? 1 : 0;
  const CudnnDescriptor::Attribute unset{type, numbers, std::vector<uint8_t>(sizeof(int64_t))};
  const CudnnDescriptor::Attribute& attribute = known.contains(name) ? known.at(name) : unset;
  if (count != nullptr) *count = attribute.count;
  const int64_t given = std::min(room, attribute.count);
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    std::copy_n(attribute.bytes.data(), given * element_bytes(type), static_cast<uint8_t*>(values));
    return CUDNN_STATUS_SUCCESS;
  }
  for (int64_t i = 0; i < given; ++i)
    descriptor_at(static_cast<void**>(values)[i]) = attribute.descriptors[i];
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  Task task("a cuDNN fusion", *reinterpret_cast<cudaStream_t*>(handle));
  if (DryRun::active() == nullptr) {
    const CudnnGraph graph = GraphReader(task, descriptor_at(pack))
                                 .read(descriptor_at(plan)
                                           .part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                                           .part(CUDNN_ATTR_ENGINECFG_ENGINE)
                                           .part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH));
    task.milliseconds = 0.5;  // so that the autotuner picks it
    task.run = [graph, spoils = is_broken("fusion")](Accesses&) {
      compute_cudnn_graph(graph);
      if (spoils) spoil(graph.tensors.at(graph.nodes.back().output));
    };
  }
  return streams().enqueue(std::move(task)) == cudaSuccess ? CUDNN_STATUS_SUCCESS
                                                           : CUDNN_STATUS_EXECUTION_FAILED;
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace simulated_gpu
