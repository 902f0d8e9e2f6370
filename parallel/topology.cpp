#include "parallel/topology.h"

#include <array>
#include <set>

#include "utils/error.h"

namespace braid {
namespace {

Group line_through(int rank, Axis axis, int stride, int count) {
  const int index = rank / stride % count;
  const int first = rank - index * stride;
  Group group{group_name(axis, first), {}, index, axis};
  for (int i = 0; i < count; ++i) group.ranks.push_back(first + i * stride);
  return group;
}

Group ends_of(const Group& stages, int rank) {
  const int first = stages.ranks.front();
  const int last = stages.ranks.back();
  if (first == last || (rank != first && rank != last)) return line_through(rank, Axis::ends, 1, 1);
  return {group_name(Axis::ends, first), {first, last}, rank == first ? 0 : 1, Axis::ends};
}

}  // namespace

const char* name_of(Axis axis) {
  constexpr std::array kNames{"world",     "tensor", "data",  "pipeline",
                              "embedding", "island", "bridge"};
  return kNames.at(static_cast<size_t>(axis));
}

std::string group_name(Axis axis, int first_rank) {
  return axis == Axis::world ? "world group" : concat(name_of(axis), " group of rank ", first_rank);
}

std::string islands_text(const std::vector<int>& islands) {
  return numbered_text("island", islands);
}

Group Topology::group(Axis axis, int rank) const {
  require(tensor > 0 && pipeline > 0 && data > 0 && islands > 0 && rank >= 0 && rank < world(),
          "there is no rank ", rank, " in tensor ", tensor, " x pipeline ", pipeline, " x data ",
          data, " x islands ", islands);
  if (axis == Axis::world || axis == Axis::bridge) {
    Group across = axis == Axis::world ? line_through(rank, axis, 1, world())
                                       : line_through(rank, axis, island_ranks(), islands);
    across.joins_islands = islands > 1;
    return across;
  }
  if (axis == Axis::tensor) return line_through(rank, axis, 1, tensor);
  if (axis == Axis::data) return line_through(rank, axis, tensor, data);
  if (axis == Axis::island) return line_through(rank, axis, 1, island_ranks());
  const Group stages = line_through(rank, Axis::pipeline, tensor * data, pipeline);
  return axis == Axis::pipeline ? stages : ends_of(stages, rank);
}

int Topology::first_in_group(Axis axis, int rank) const {
  const Coordinates place = coordinates(rank);
  if (axis == Axis::world) return 0;
  if (axis == Axis::tensor) return rank - place.tensor;
  if (axis == Axis::data) return rank - place.data * tensor;
  if (axis == Axis::island) return place.island * island_ranks();
  if (axis == Axis::bridge) return rank % island_ranks();
  const bool is_alone = axis == Axis::ends && place.stage != pipeline - 1;
  return is_alone ? rank : rank - place.stage * tensor * data;
}

std::vector<int> Topology::islands_of(const std::vector<int>& ranks) const {
  std::set<int> found;
  for (const int rank : ranks) found.insert(coordinates(rank).island);
  return {found.begin(), found.end()};
}

std::string in_island_text(Topology topology, int rank) {
  return topology.islands > 1 ? concat(" in island ", topology.coordinates(rank).island) : "";
}

}  // namespace braid
