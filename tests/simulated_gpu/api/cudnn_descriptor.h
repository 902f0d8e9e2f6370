#pragma once

#include <cudnn.h>

#include <cstring>
#include <map>
#include <vector>

namespace simulated_gpu {

// A descriptor of cuDNN's back end: whatever attributes were set on it.
struct CudnnDescriptor {
  struct Attribute {
    cudnnBackendAttributeType_t type;
    int64_t count;
    std::vector<uint8_t> bytes;
    std::vector<CudnnDescriptor> descriptors;
  };

  cudnnBackendDescriptorType_t kind;
  std::map<cudnnBackendAttributeName_t, Attribute> attributes;

  const CudnnDescriptor& part(cudnnBackendAttributeName_t name) const {
    return attributes.at(name).descriptors.at(0);
  }

  template <class Value>
  std::vector<Value> list(cudnnBackendAttributeName_t name) const {
    const Attribute& attribute = attributes.at(name);
    std::vector<Value> values(attribute.count);
    std::memcpy(static_cast<void*>(values.data()), attribute.bytes.data(), attribute.bytes.size());
    return values;
  }

  template <class Value>
  Value value(cudnnBackendAttributeName_t name) const {
    return list<Value>(name).at(0);
  }
};

// Whether the real cuDNN has an engine for that operation graph on the simulated card. It needs no
// GPU to say so, given the card's properties.
bool cudnn_supports(const CudnnDescriptor& graph, cudnnBackendHeurMode_t mode);

}  // namespace simulated_gpu
