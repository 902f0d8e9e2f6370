// Preloaded into the ranks, this drops one of Gloo's all-reduces: it runs on a copy, and each rank
// keeps its own term.
//
//   DROPPED_REDUCTION="ELEMENTS N"
//
// That is the Nth all-reduce of that many elements.
#include <ATen/core/Tensor.h>
#include <dlfcn.h>

#include <cstdlib>
#include <sstream>
#include <torch/csrc/distributed/c10d/Work.hpp>

// c10d::ProcessGroupGloo::allreduce, whose header needs Gloo's own.
#define BRAID_ALL_REDUCE \
  "_ZN4c10d16ProcessGroupGloo9allreduceERSt6vectorIN2at6TensorESaIS3_EERKNS_16AllreduceOptionsE"

using Work = c10::intrusive_ptr<c10d::Work>;
Work all_reduce(void* group, std::vector<at::Tensor>& tensors,
                const void* options) asm(BRAID_ALL_REDUCE);

Work all_reduce(void* group, std::vector<at::Tensor>& tensors, const void* options) {
  static int64_t seen = 0;
  const char* const setting = std::getenv("DROPPED_REDUCTION");
  int64_t elements = 0;
  int64_t number = 0;
  std::istringstream(setting != nullptr ? setting : "") >> elements >> number;
  std::vector<at::Tensor> reduced = tensors;
  if (tensors[0].numel() == elements && ++seen == number) reduced[0] = tensors[0].clone();
  const auto real = reinterpret_cast<decltype(&all_reduce)>(dlsym(RTLD_NEXT, BRAID_ALL_REDUCE));
  return real(group, reduced, options);
}
