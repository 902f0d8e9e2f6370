#include "parallel/data/gradient_reduction.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/sum.h>

namespace braid {
namespace {

at::Tensor own_part(const Communicator& replicas, const at::Tensor& whole) {
  return whole.view({replicas.size(), -1})[replicas.rank()];
}

}  // namespace

Pending reduce_scatter_gradients(const Communicator& replicas, const at::Tensor& terms,
                                 at::ScalarType wire) {
  at::Tensor sum = own_part(replicas, terms);
  if (wire == at::kFloat || replicas.size() == 1) return replicas.reduce_scatter(sum, terms);
  const at::Tensor received = at::empty_like(terms, wire);
  return Pending([=, parts = replicas.all_to_all(received, terms.to(wire))]() mutable {
    parts.wait();
    at::sum_out(sum, received.view({-1, sum.numel()}), 0, /*keepdim=*/false, at::kFloat);
  });
}

Pending all_reduce_gradients(const Communicator& replicas, const at::Tensor& terms,
                             at::ScalarType wire) {
  if (wire == at::kFloat || replicas.size() == 1) return replicas.all_reduce(terms);
  return Pending([=, &replicas, sum = reduce_scatter_gradients(replicas, terms, wire)]() mutable {
    sum.wait();
    const at::Tensor sums = at::empty_like(terms, wire);
    replicas.all_gather(sums, own_part(replicas, sums).copy_(own_part(replicas, terms))).wait();
    terms.copy_(sums);
  });
}

}  // namespace braid
