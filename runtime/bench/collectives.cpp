#include "runtime/bench/collectives.h"

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include "utils/device_event.h"
#include "utils/integers.h"

namespace braid {
namespace {

using Collective = Operation::Kind;

constexpr std::array kCollectives{Collective::all_reduce, Collective::reduce_scatter,
                                  Collective::all_gather, Collective::all_to_all,
                                  Collective::broadcast,  Collective::reduce,
                                  Collective::exchange};
constexpr double kMaxRepeats = 200;

// From a latency-bound message to a gradient bucket.
std::array<int64_t, 4> sizes_in_bytes(at::Device device) {
  if (device.is_cuda()) return {1 << 10, 1 << 20, 1 << 24, 1 << 28};
  return {1 << 10, 1 << 16, 1 << 20, 1 << 24};
}

Pending send_receive(const Communicator& group, int to, int from, const at::Tensor& buffers) {
  return group.exchange({{Transfer::Direction::send, to, buffers[0]},
                         {Transfer::Direction::receive, from, buffers[1]}});
}

// `buffers` is [2, ranks, part].
Pending start_collective(Collective kind, const Communicator& group, const at::Tensor& buffers) {
  const at::Tensor whole = buffers[0];
  const int ranks = group.size();
  switch (kind) {
    case Collective::all_reduce:
      return group.all_reduce(whole);
    case Collective::broadcast:
      return group.broadcast(whole, 0);
    case Collective::reduce:
      return group.reduce(whole, whole, 0);
    case Collective::all_gather:
      return group.all_gather(whole, whole[group.rank()]);
    case Collective::reduce_scatter:
      return group.reduce_scatter(whole[group.rank()], whole);
    case Collective::all_to_all:
      return group.all_to_all(buffers[1], whole);
    case Collective::exchange:
      break;
  }
  return send_receive(group, (group.rank() + 1) % ranks, (group.rank() + ranks - 1) % ranks,
                      buffers);
}

// On a GPU the host runs ahead, so the repeats queue back to back.
double seconds_each(at::Device device, int repeats, const std::function<Pending()>& start) {
  const DeviceEvent begin(device);
  for (int i = 0; i < repeats; ++i) start().wait();
  return DeviceEvent(device).seconds_since(begin) / repeats;
}

// nccl-tests' ratio of bus bandwidth to algorithm bandwidth.
double bus_factor(Operation::Kind kind, int ranks) {
  const double others = static_cast<double>(ranks - 1) / ranks;
  if (kind == Collective::all_reduce) return 2 * others;
  const bool is_whole =
      kind == Collective::broadcast || kind == Collective::reduce || kind == Collective::exchange;
  return is_whole ? 1 : others;
}

}  // namespace

double max_over_ranks(const Mesh& mesh, double value) {
  const at::Tensor number = at::full({}, value, at::device(mesh.device()).dtype(at::kDouble));
  mesh.world().all_max(number).wait();
  return number.item<double>();
}

double time_collective(const Mesh& mesh, Axis axis, Operation::Kind kind, const at::Tensor& buffers,
                       double seconds) {
  const auto slowest = [&](int repeats) {
    return max_over_ranks(mesh, seconds_each(mesh.device(), repeats, [&] {
                            return start_collective(kind, mesh.group(axis), buffers);
                          }));
  };
  slowest(1);  // to connect, and as a barrier
  return slowest(static_cast<int>(std::clamp(seconds / slowest(1), 2.0, kMaxRepeats)));
}

Json time_collectives(const Mesh& mesh, Axis axis, double seconds) {
  const Communicator& group = mesh.group(axis);
  const auto sizes = sizes_in_bytes(mesh.device());
  const double seconds_for_one = seconds / static_cast<double>(kCollectives.size() * sizes.size());
  Json rows = Json::array();
  for (const Collective kind : kCollectives) {
    for (const int64_t size : sizes) {
      const at::Tensor buffers =
          at::zeros({2, group.size(), divide_up(size / 4, group.size())}, mesh.device());
      const double each = time_collective(mesh, axis, kind, buffers, seconds_for_one);
      const auto bytes = static_cast<int64_t>(buffers[0].nbytes());
      const double rate = static_cast<double>(bytes) / each / 1e9;
      rows.push_back({{"group", name_of(axis)},
                      {"ranks", group.size()},
                      {"collective", kind == Collective::exchange ? "send-receive" : name_of(kind)},
                      {"bytes", bytes},
                      {"us", each * 1e6},
                      {"algorithm_gb_per_s", rate},
                      {"bus_gb_per_s", rate * bus_factor(kind, group.size())}});
    }
  }
  return rows;
}

// The best of several, since other traffic only ever slows one.
double time_link(const Mesh& mesh, int peer) {
  constexpr int kTries = 4;
  constexpr int kRepeats = 3;
  max_over_ranks(mesh, 0);
  if (peer == mesh.rank()) return 0;
  const int64_t bytes = sizes_in_bytes(mesh.device()).back();
  const at::Tensor buffers = at::zeros({2, bytes / 4}, mesh.device());
  double best = INFINITY;
  for (int i = 0; i < kTries; ++i) {
    best = std::min(best, seconds_each(mesh.device(), kRepeats, [&] {
                      return send_receive(mesh.world(), peer, peer, buffers);
                    }));
  }
  return static_cast<double>(bytes) / best;
}

}  // namespace braid
