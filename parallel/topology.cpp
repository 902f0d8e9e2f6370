#include "parallel/topology.h"

#include <algorithm>
#include <array>
#include <set>

#include "utils/error.h"

namespace braid {
namespace {

// A group's ranks are evenly spaced.
struct Line {
  int stride;
  int count;

  int index_of(int rank) const { return rank / stride % count; }
};

Line line_of(const Topology& grid, Axis axis) {
  switch (axis) {
    case Axis::world:
      return {1, grid.world()};
    case Axis::tensor:
      return {1, grid.tensor};
    case Axis::data:
      return {grid.tensor, grid.data_group_size()};
    case Axis::island:
      return {1, grid.island_ranks()};
    case Axis::bridge:
      return {grid.island_ranks(), grid.islands};
    case Axis::context:
      return {grid.tensor, grid.context};
    case Axis::expert:
      return {grid.tensor, grid.expert};
    case Axis::expert_data:
      return {grid.tensor * grid.expert, grid.data_group_size() / grid.expert};
    case Axis::pipeline:
    case Axis::ends:
      break;
  }
  return {grid.stage_ranks(), grid.pipeline};
}

}  // namespace

const char* name_of(Axis axis) {
  constexpr std::array kNames{"world",  "tensor", "data",    "pipeline", "embedding",
                              "island", "bridge", "context", "expert",   "expert data"};
  return kNames.at(static_cast<size_t>(axis));
}

std::string group_name(Axis axis, int first_rank) {
  return axis == Axis::world ? "world group" : concat(name_of(axis), " group of rank ", first_rank);
}

std::string islands_text(const std::vector<int>& islands) {
  return numbered_text("island", islands);
}

Group Topology::group(Axis axis, int rank) const {
  require(std::min({tensor, pipeline, data, islands, context}) > 0 && rank >= 0 && rank < world(),
          "there is no rank ", rank, " in tensor ", tensor, " x context ", context, " x pipeline ",
          pipeline, " x data ", data, " x islands ", islands);
  require(expert > 0 && data_group_size() % expert == 0, expert,
          " expert ranks do not divide context ", context, " x data ", data);
  const int first = first_in_group(axis, rank);
  Line line = line_of(*this, axis);
  if (axis == Axis::ends) {
    const bool is_an_end = pipeline > 1 && line.index_of(first) == 0;
    line = is_an_end ? Line{line.stride * (pipeline - 1), 2} : Line{1, 1};
  }
  Group found{group_name(axis, first),
              {},
              (rank - first) / line.stride,
              axis,
              islands > 1 && (axis == Axis::world || axis == Axis::bridge)};
  found.ranks.reserve(line.count);
  for (int i = 0; i < line.count; ++i) found.ranks.push_back(first + i * line.stride);
  return found;
}

int Topology::first_in_group(Axis axis, int rank) const {
  const Line line = line_of(*this, axis);
  const bool is_alone = axis == Axis::ends && line.index_of(rank) != pipeline - 1;
  return is_alone ? rank : rank - line.index_of(rank) * line.stride;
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
