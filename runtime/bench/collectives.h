#pragma once

#include "parallel/mesh.h"
#include "utils/json_text.h"

// All ranks of the job must call.
namespace braid {

// The slowest rank's seconds for one, in all the groups along `axis` at once. `buffers` are float
// [2, the group's ranks, any size]. It takes about `seconds`.
double time_collective(const Mesh& mesh, Axis axis, Operation::Kind kind, const at::Tensor& buffers,
                       double seconds);

// A Sheet's row for each collective and size, in all the groups along `axis` at once, with the
// slowest rank's time. Sizes and rates are as nccl-tests defines them. It takes about `seconds`.
Json time_collectives(const Mesh& mesh, Axis axis, double seconds);

// The bytes per second that this rank sends to `peer` while it gets as many back. A rank that sits
// this one out gives its own number, and gets 0.
double time_link(const Mesh& mesh, int peer);

// The largest of the ranks' values.
double max_over_ranks(const Mesh& mesh, double value);

}  // namespace braid
