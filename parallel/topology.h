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
};

// The grid of ranks, in Megatron's order: rank = t + tensor * (d + data * p).
struct Topology {
  int tensor = 1;
  int pipeline = 1;
  int data = 1;

  int world() const { return tensor * pipeline * data; }
  Group group(Axis axis, int rank) const;
};

}  // namespace braid
