#pragma once

#include "parallel/mesh.h"
#include "utils/json_text.h"

// Benchmarks of collectives and links. All ranks of the job must call.
namespace braid {

// The slowest rank's seconds per collective, in all groups along `axis` at once. `buffers` are
// float [2, the group's ranks, any size]. It takes about `seconds`.
double time_collective(const Mesh& mesh, Axis axis, Operation::Kind kind, const at::Tensor& buffers,
                       double seconds);

// A report row for each collective and size, timed as above. Sizes and bandwidths are as nccl-tests
// defines them. It takes about `seconds`.
Json time_collectives(const Mesh& mesh, Axis axis, double seconds);

// The bytes per second that this rank sends to `peer` while it receives as many. An idle rank
// passes itself as `peer`, and gets 0.
double time_link(const Mesh& mesh, int peer);

double max_over_ranks(const Mesh& mesh, double value);

}  // namespace braid
