#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace braid {

enum class Axis : uint8_t {
  world,
  tensor,
  data,
  pipeline,
  ends,  // a pipeline's first and last stages, which share a tied embedding; other stages are alone
};

const char* name_of(Axis axis);

// "data group of rank 2", by its lowest rank.
std::string group_name(Axis axis, int first_rank);

// A place among `count` equals: which tensor shard, say, or which stage.
struct Share {
  int index = 0;
  int count = 1;

  bool is_first() const { return index == 0; }
  bool is_last() const { return index == count - 1; }
};

// The ranks that communicate along one axis, as one of them sees it.
struct Group {
  std::string name;        // the same for all members, and unique in the job
  std::vector<int> ranks;  // global, ascending
  int index = 0;           // the viewer's, in `ranks`
  Axis axis = Axis::world;
};

// A rank's index along each axis.
struct Coordinates {
  int tensor;
  int data;
  int stage;
};

// The grid of ranks, in Megatron's order: rank = t + tensor * (d + data * p).
struct Topology {
  int tensor = 1;
  int pipeline = 1;
  int data = 1;

  int world() const { return tensor * pipeline * data; }
  Group group(Axis axis, int rank) const;

  // That group's lowest rank, without listing it.
  int first_in_group(Axis axis, int rank) const;

  Coordinates coordinates(int rank) const {
    return {rank % tensor, rank / tensor % data, rank / (tensor * data)};
  }
};

}  // namespace braid
