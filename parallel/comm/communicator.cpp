#include "parallel/comm/communicator.h"

#include <ATen/ops/from_blob.h>

#include <array>

#include "utils/integers.h"
#include "utils/text.h"

namespace braid {
namespace {

using Kind = Operation::Kind;

// Gloo and NCCL silently treat a strided tensor as contiguous.
at::Tensor flattened(const at::Tensor& tensor) {
  require(tensor.is_contiguous(), "communication needs contiguous tensors");
  return tensor.variable_data().view(-1);
}

void check_alike(const at::Tensor& a, const at::Tensor& b) {
  require(a.scalar_type() == b.scalar_type() && a.device() == b.device(),
          "a collective's input and output must share one dtype and one device");
}

Interval bytes_of(const at::Tensor& tensor) {
  const auto begin = reinterpret_cast<int64_t>(tensor.data_ptr());
  return {begin, begin + static_cast<int64_t>(tensor.nbytes())};
}

bool overlap(const at::Tensor& a, const at::Tensor& b) {
  return !bytes_of(a).intersect(bytes_of(b)).empty();
}

void copy_unless_same(const at::Tensor& output, const at::Tensor& input) {
  check_alike(output, input);
  require(output.numel() == input.numel(), "a reduction's input and output must be of one size");
  if (output.data_ptr() != input.data_ptr()) output.copy_(input);
}

// An error of this rank's memory or GPU, not of a peer or a link.
bool is_local_error(std::string_view error) {
  return contains_any(error, {"out of memory", "tried to allocate", "CUDA error", "Cuda failure"});
}

}  // namespace

const char* name_of(Kind kind) {
  constexpr std::array kNames{"all-reduce",     "broadcast",  "reduce",  "all-gather",
                              "reduce-scatter", "all-to-all", "exchange"};
  return kNames.at(static_cast<size_t>(kind));
}

Operation borrowed(Operation operation) {
  const auto borrow = [](at::Tensor& tensor) {
    if (tensor.defined())
      tensor = at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.options());
  };
  borrow(operation.output);
  borrow(operation.input);
  for (Transfer& transfer : operation.transfers) borrow(transfer.tensor);
  return operation;
}

Communicator::Communicator(Group group, const Connect& connect, const Watchers& watchers,
                           FlightRecorder& recorder, GraphSegmenter& segmenter)
    : group_(std::move(group)), watchers_(watchers), recorder_(recorder), segmenter_(segmenter) {
  if (size() == 1) return;
  within(enter("connect", {}), [&] { transport_ = connect(group_); });
  recorder_.watch_links(group_.name, [weak = std::weak_ptr(transport_)] {
    const std::shared_ptr<Transport> transport = weak.lock();
    return transport && transport->has_failed();
  });
}

Pending Communicator::all_reduce(const at::Tensor& output, const at::Tensor& input) const {
  const at::Tensor tensor = flattened(output);
  copy_unless_same(tensor, flattened(input));
  return start({Kind::all_reduce, tensor});
}

Pending Communicator::all_max(const at::Tensor& tensor) const {
  return start({.kind = Kind::all_reduce, .output = flattened(tensor), .is_max = true});
}

Pending Communicator::broadcast(const at::Tensor& tensor, int root) const {
  return start({.kind = Kind::broadcast, .output = flattened(tensor), .root = root});
}

Pending Communicator::reduce(const at::Tensor& output, const at::Tensor& input, int root) const {
  const at::Tensor tensor = flattened(rank() == root ? output : input);
  copy_unless_same(tensor, flattened(input));
  return start({.kind = Kind::reduce, .output = tensor, .root = root});
}

Pending Communicator::all_gather(const at::Tensor& output, const at::Tensor& input) const {
  const Operation operation{Kind::all_gather, flattened(output), flattened(input)};
  check_parts(operation.output, operation.input);
  return start(operation);
}

Pending Communicator::reduce_scatter(const at::Tensor& output, const at::Tensor& input) const {
  const Operation operation{Kind::reduce_scatter, flattened(output), flattened(input)};
  check_parts(operation.input, operation.output);
  return start(operation);
}

Pending Communicator::all_to_all(const at::Tensor& output, const at::Tensor& input) const {
  const Operation operation{Kind::all_to_all, flattened(output), flattened(input)};
  check_alike(output, input);
  require(output.numel() == input.numel() && input.numel() % size() == 0 && !overlap(output, input),
          "all-to-all needs two separate tensors of ", size(), " equal parts");
  return start(operation);
}

Pending Communicator::exchange(std::vector<Transfer> transfers) const {
  for (Transfer& transfer : transfers) {
    require(transfer.peer >= 0 && transfer.peer < size() && transfer.peer != rank(), "rank ",
            rank(), " of ", size(), " has no peer ", transfer.peer);
    transfer.tensor = flattened(transfer.tensor);
  }
  std::erase_if(transfers, [](const Transfer& transfer) { return transfer.tensor.numel() == 0; });
  if (transfers.empty()) return {};
  return start({.kind = Kind::exchange, .transfers = std::move(transfers)});
}

void Communicator::check_parts(const at::Tensor& whole, const at::Tensor& part) const {
  check_alike(whole, part);
  require(whole.numel() == part.numel() * size(), whole.numel(), " elements are not ", size(),
          " parts of ", part.numel());
  const at::Tensor own = whole.narrow(0, rank() * part.numel(), part.numel());
  require(!overlap(whole, part) || own.data_ptr() == part.data_ptr(),
          "in place, a rank's part must be at its own position in the whole");
}

Pending Communicator::start(const Operation& operation) const {
  require(operation.root >= 0 && operation.root < size(), "there is no root ", operation.root,
          " among ", size(), " ranks");
  if (operation.output.defined() && operation.output.numel() == 0) return {};
  if (!transport_) {
    if (operation.input.defined()) copy_unless_same(operation.output, operation.input);
    return {};
  }
  if (segmenter_.is_recording()) return record(operation);
  RecordedOp call = enter(name_of(operation.kind), operation.transfers);
  std::function<void()> finish;
  within(call, [&] { finish = transport_->start(operation); });
  return Pending([finish = std::move(finish), call = std::move(call),
                  wait = watchers_.start(waiting_for(operation)), this] {
    require(!segmenter_.is_recording(), "a recording cannot wait for what was started before it");
    watchers_.during(wait, [&] { within(call, finish); });
  });
}

// Holds the tensors until the wait, so that no graph segment in between reuses their memory.
Pending Communicator::record(const Operation& operation) const {
  const auto in_flight = std::make_shared<Pending>();
  segmenter_.on_host([this, in_flight, same = borrowed(operation)] { *in_flight = start(same); });
  return Pending([this, in_flight, held = operation] {
    segmenter_.on_host([in_flight] { in_flight->wait(); });
  });
}

RecordedOp Communicator::enter(const char* operation, std::span<const Transfer> transfers) const {
  std::vector<OpSequence> sequences(std::max<size_t>(transfers.size(), 1), {group_.axis});
  for (size_t i = 0; i < transfers.size(); ++i) {
    sequences[i].way = transfers[i].direction == Transfer::Direction::send ? OpSequence::Way::to
                                                                           : OpSequence::Way::from;
    sequences[i].peer = group_.ranks[transfers[i].peer];
  }
  return recorder_.enter(operation, sequences);
}

void Communicator::within(const RecordedOp& call, const std::function<void()>& work) const {
  const auto failure = [&](const char* reason) {
    return CommunicationError(concat(call.operation, " in the ", group_.name, " failed: ", reason));
  };
  recorder_.begin_wait(call);
  try {
    work();
  } catch (const c10::Error& error) {
    if (is_local_error(error.what_without_backtrace())) throw;
    throw failure(error.what_without_backtrace());
  } catch (const std::runtime_error& error) {
    throw failure(error.what());
  }
  recorder_.end_wait();
}

Activity Communicator::waiting_for(const Operation& operation) const {
  Activity wait{.axis = group_.axis,
                .operation = name_of(operation.kind),
                .messages = std::ssize(operation.transfers)};
  for (const Transfer& transfer : operation.transfers) {
    const bool closes_ring = size() > 2 && std::abs(transfer.peer - rank()) == size() - 1;
    ((transfer.peer < rank()) != closes_ring ? wait.with_lower : wait.with_higher) = true;
  }
  return wait;
}

}  // namespace braid
