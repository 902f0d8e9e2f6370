#include "runtime/plan/cost/network.h"

#include <bit>

#include "utils/integers.h"

namespace braid {
namespace {

double seconds_over(const LinkSpeed& link, double bytes) {
  return link.latency_us * 1e-6 + bytes / (link.gb_per_s * 1e9);
}

}  // namespace

int tree_rounds(int64_t members) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(members - 1)));
}

Network::Network(const Hardware& hardware, Topology topology)
    : hardware_(hardware), topology_(topology) {}

Network::NodeSpread Network::spread(Axis axis) const {
  const auto [stride, count] = topology_.stride_of(axis);
  const int ranks = axis == Axis::embedding ? std::min(count, 2) : count;
  const int64_t span = int64_t{stride} * count;
  const int64_t together = std::gcd(hardware_.ranks_per_node, span);
  if (topology_.world() <= hardware_.ranks_per_node || together == span) return {ranks, ranks};
  return {ranks, axis == Axis::embedding ? 1 : std::max(static_cast<int>(together / stride), 1)};
}

int64_t Network::bytes_sent(const CommOp& comm) const {
  const int count = ranks(comm.axis);
  if (count == 1) return 0;
  if (comm.kind == CommOp::Kind::broadcast || comm.kind == CommOp::Kind::ring_pass)
    return comm.bytes;
  const int64_t once_round = divide_up(comm.bytes, count) * (count - 1);
  return comm.kind == CommOp::Kind::all_reduce ? 2 * once_round : once_round;
}

double Network::seconds(const CommOp& comm) const {
  const NodeSpread group = spread(comm.axis);
  const auto bytes = static_cast<double>(bytes_sent(comm));
  if (bytes == 0) return 0;
  if (comm.kind < CommOp::Kind::all_to_all)
    return collective_seconds(group, comm.kind == CommOp::Kind::all_reduce ? 2 : 1, bytes);
  if (group.in_node == group.ranks) return seconds_over(hardware_.inside_node, bytes);
  if (comm.kind == CommOp::Kind::ring_pass) return seconds_over(hardware_.between_nodes, bytes);
  const double staying = bytes * (group.in_node - 1) / (group.ranks - 1);
  return std::max(seconds_over(hardware_.inside_node, staying),
                  seconds_over(hardware_.between_nodes, bytes - staying));
}

// NCCL runs a ring through the NIC of each of a node's members, so their rates add up.
double Network::collective_seconds(NodeSpread group, int phases, double bytes) const {
  const LinkSpeed& inside = hardware_.inside_node;
  const LinkSpeed& between = hardware_.between_nodes;
  const int64_t nodes = divide_up(group.ranks, group.in_node);
  LinkSpeed link{phases * (tree_rounds(group.in_node) * inside.latency_us +
                           tree_rounds(nodes) * between.latency_us),
                 nodes > 1 ? group.in_node * between.gb_per_s : inside.gb_per_s};
  if (group.in_node > 1) link.gb_per_s = std::min(link.gb_per_s, inside.gb_per_s);
  return seconds_over(link, bytes);
}

double Network::seconds_between(int stage, int other_stage, int64_t bytes) const {
  const int64_t width = topology_.stage_ranks();
  const int64_t first = std::min(stage, other_stage) * width;
  const int64_t last = (std::max(stage, other_stage) + 1) * width - 1;
  const bool share_a_node = first / hardware_.ranks_per_node == last / hardware_.ranks_per_node;
  return seconds_over(share_a_node ? hardware_.inside_node : hardware_.between_nodes,
                      static_cast<double>(bytes));
}

}  // namespace braid
