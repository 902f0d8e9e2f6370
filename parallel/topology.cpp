#include "parallel/topology.h"

#include "utils/error.h"

namespace braid {
namespace {

Group line_through(int rank, const char* axis, int stride, int count) {
  const int index = rank / stride % count;
  const int first = rank - index * stride;
  Group group{concat(axis, " group of rank ", first), {}, index};
  for (int i = 0; i < count; ++i) group.ranks.push_back(first + i * stride);
  return group;
}

Group ends_of(const Group& stages, int rank) {
  const int first = stages.ranks.front();
  const int last = stages.ranks.back();
  if (first == last || (rank != first && rank != last))
    return line_through(rank, "embedding", 1, 1);
  return {concat("embedding group of rank ", first), {first, last}, rank == first ? 0 : 1};
}

}  // namespace

Group Topology::group(Axis axis, int rank) const {
  require(tensor > 0 && pipeline > 0 && data > 0 && rank >= 0 && rank < world(),
          "there is no rank ", rank, " in tensor ", tensor, " x pipeline ", pipeline, " x data ",
          data);
  if (axis == Axis::world) return line_through(rank, "world", 1, world());
  if (axis == Axis::tensor) return line_through(rank, "tensor", 1, tensor);
  if (axis == Axis::data) return line_through(rank, "data", tensor, data);
  const Group stages = line_through(rank, "pipeline", tensor * data, pipeline);
  return axis == Axis::pipeline ? stages : ends_of(stages, rank);
}

}  // namespace braid
