#include "parallel/data/param_hashes.h"

#include <ATen/ops/empty.h>

#include "kernels/hash.h"

namespace braid {

bool check_param_hashes_across_dp_replicas(const std::vector<at::Tensor>& parameters,
                                           const Mesh& mesh, bool cross_check) {
  const Communicator& replicas = mesh.data();
  const at::Tensor all = at::empty({replicas.size(), std::ssize(parameters)},
                                   at::device(mesh.device()).dtype(at::kLong));
  const at::Tensor own = all[replicas.rank()];
  for (int64_t i = 0; i < std::ssize(parameters); ++i) {
    const at::Tensor flat = parameters[i].variable_data().to(at::kFloat).contiguous().view(-1);
    // The fused kernel's vector loads may read past the end of a user's tensor.
    const Spans whole({{.length = flat.numel()}}, flat.device());
    own[i].copy_(span_hashes(Kernels::reference(), flat, whole)[0]);
  }
  replicas.all_gather(all, own).wait();
  return (cross_check ? all : own).eq(all[0]).all().item<bool>();
}

}  // namespace braid
