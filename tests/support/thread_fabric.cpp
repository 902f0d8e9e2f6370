#include "tests/support/thread_fabric.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "utils/text.h"

namespace braid::test {

using Kind = Operation::Kind;
using Direction = Transfer::Direction;

struct ThreadFabric::Posted {
  Posted(Group where, Operation what)
      : group(std::move(where)), operation(std::move(what)), matched(operation.transfers.size()) {
    if (operation.kind != Kind::exchange) {
      contribution = (operation.input.defined() ? operation.input : operation.output).clone();
      if (receives_result()) poison(operation.output);
      if (operation.input.defined())
        operation.input.copy_(contribution);  // it may lie in the output
      watch(operation.output);
      watch(operation.input);
    }
    for (const Transfer& transfer : operation.transfers) {
      if (transfer.direction == Direction::receive) poison(transfer.tensor);
      watch(transfer.tensor);
    }
  }

  static void poison(const at::Tensor& tensor) {
    tensor.fill_(tensor.is_floating_point() ? NAN : 113);
  }

  void watch(const at::Tensor& tensor) {
    if (tensor.defined()) watched.emplace_back(tensor, tensor.clone());
  }

  bool untouched(size_t i) const {
    const auto& [now, then] = watched[i];
    return now.numel() == 0 ||
           std::memcmp(now.const_data_ptr(), then.const_data_ptr(), now.nbytes()) == 0;
  }

  bool receives_result() const {
    if (operation.kind == Kind::broadcast) return group.index != operation.root;
    return operation.kind != Kind::reduce || group.index == operation.root;
  }

  // `all` is [ranks, elements]: everyone's contribution.
  at::Tensor result(const at::Tensor& all) const {
    if (operation.kind == Kind::broadcast) return all[operation.root];
    if (operation.kind == Kind::all_gather) return all.flatten();
    if (operation.is_max) return all.amax(0);
    if (operation.kind == Kind::all_reduce || operation.kind == Kind::reduce) return all.sum(0);
    const at::Tensor mine = all.unflatten(1, {all.size(0), -1}).select(1, group.index);
    return operation.kind == Kind::reduce_scatter ? mine.sum(0) : mine.flatten();
  }

  // The first transfer with `peer` in that direction that has not happened.
  std::optional<size_t> next_transfer(Direction direction, int peer) const {
    for (size_t i = 0; i < matched.size(); ++i) {
      const Transfer& transfer = operation.transfers[i];
      if (!matched[i] && transfer.direction == direction && transfer.peer == peer) return i;
    }
    return {};
  }

  std::string signature() const {
    if (operation.kind == Kind::exchange) return "exchange";
    return concat(name_of(operation.kind), " of ", contribution.numel(), ' ',
                  contribution.scalar_type(), " with root ", operation.root,
                  operation.is_max ? ", for the largest" : "");
  }

  int rank() const { return group.ranks[group.index]; }

  Group group;
  Operation operation;
  at::Tensor contribution;
  std::vector<std::pair<at::Tensor, at::Tensor>> watched;  // each tensor, and its bytes when posted
  std::vector<bool> matched;                               // by transfer
  bool done = false;
};

class ThreadFabric::Port final : public Transport {
 public:
  Port(ThreadFabric& fabric, Group group) : fabric_(fabric), group_(std::move(group)) {}
  std::function<void()> start(const Operation& operation) override {
    return fabric_.post(group_, operation);
  }

 private:
  ThreadFabric& fabric_;
  Group group_;
};

Connect ThreadFabric::connector() {
  return [this](const Group& group) { return std::make_unique<Port>(*this, group); };
}

void ThreadFabric::leave(int rank, const std::string& error) {
  const std::scoped_lock lock(mutex_);
  ranks_[rank].gone = true;
  if (!error.empty()) fail(error);
  if (ranks_[rank].not_waited_for > 0)
    fail(concat("rank ", rank, " never waited for an operation"));
  changed_.notify_all();
}

std::function<void()> ThreadFabric::post(const Group& group, const Operation& operation) {
  auto posted = std::make_shared<Posted>(group, operation);
  const std::scoped_lock lock(mutex_);
  ranks_[posted->rank()].queue.push_back(posted);
  ++ranks_[posted->rank()].not_waited_for;
  return [this, posted] { wait(posted); };
}

void ThreadFabric::wait(const std::shared_ptr<Posted>& posted) {
  std::unique_lock lock(mutex_);
  Rank& rank = ranks_[posted->rank()];
  rank.awaited = posted;
  --rank.not_waited_for;
  while (failure_.empty() && !posted->done) {
    if (advance()) {
      changed_.notify_all();
      continue;
    }
    check_for_deadlock();
    if (failure_.empty()) changed_.wait(lock);
  }
  rank.awaited.reset();
  if (!failure_.empty()) throw std::logic_error(failure_);
}

ThreadFabric::Posted* ThreadFabric::first_in_queue(int rank, const Group& group) const {
  const auto& queue = ranks_[rank].queue;
  return !queue.empty() && queue.front()->group.name == group.name ? queue.front().get() : nullptr;
}

bool ThreadFabric::advance() {
  for (const Rank& rank : ranks_) {
    if (rank.queue.empty()) continue;
    Posted& first = *rank.queue.front();
    if (first.operation.kind == Kind::exchange ? try_exchange(first) : try_collective(first)) {
      for (Rank& any : ranks_) {
        if (!any.queue.empty() && any.queue.front()->done) any.queue.pop_front();
      }
      return true;
    }
  }
  return false;
}

bool ThreadFabric::try_collective(const Posted& first) {
  std::vector<Posted*> members;
  for (const int rank : first.group.ranks) {
    Posted* member = first_in_queue(rank, first.group);
    // An exchange concerns only its peers, and may yet finish.
    if (member == nullptr || member->operation.kind == Kind::exchange) return false;
    members.push_back(member);
  }
  std::vector<at::Tensor> contributions;
  for (const Posted* member : members) {
    if (member->signature() != first.signature()) {
      fail(concat("mismatch in the ", first.group.name, ": ", first.signature(), " and ",
                  member->signature()));
      return false;
    }
    for (size_t i = 0; i < member->watched.size(); ++i) {
      if (!member->untouched(i))
        fail(concat("rank ", member->rank(), " changed a tensor in flight"));
    }
    contributions.push_back(member->contribution);
  }
  const at::Tensor all = at::stack(contributions);
  for (Posted* member : members) {
    if (member->receives_result()) member->operation.output.copy_(member->result(all));
    member->done = true;
  }
  return true;
}

bool ThreadFabric::try_exchange(Posted& sender) {
  for (int peer = 0; peer < std::ssize(sender.group.ranks); ++peer) {
    Posted* receiver = first_in_queue(sender.group.ranks[peer], sender.group);
    if (receiver == nullptr) continue;
    const std::optional<size_t> send = sender.next_transfer(Direction::send, peer);
    const std::optional<size_t> receive =
        receiver->next_transfer(Direction::receive, sender.group.index);
    if (!send || !receive) continue;
    connect_ways(sender, *receiver);
    const at::Tensor& from = sender.operation.transfers[*send].tensor;
    const at::Tensor& to = receiver->operation.transfers[*receive].tensor;
    if (from.numel() != to.numel() || from.scalar_type() != to.scalar_type()) {
      fail(concat("mismatch: rank ", sender.rank(), " sends other than rank ", receiver->rank(),
                  " receives"));
      return false;
    }
    if (!sender.untouched(*send) || !receiver->untouched(*receive))
      fail("a message changed in flight");
    to.copy_(from);
    sender.matched[*send] = true;
    receiver->matched[*receive] = true;
    for (Posted* side : {&sender, receiver})
      side->done = std::ranges::count(side->matched, false) == 0;
    return true;
  }
  return false;
}

// NCCL connects each direction between two ranks at its first use, in one handshake for the whole
// exchange.
void ThreadFabric::connect_ways(const Posted& one, const Posted& other) {
  const auto new_ways = [&](const Posted& side, const Posted& peer) {
    std::set<std::string> ways;
    for (const Transfer& transfer : side.operation.transfers) {
      const bool sends = transfer.direction == Direction::send;
      const std::string way = concat(side.group.name, ' ', sends ? side.rank() : peer.rank(),
                                     " to ", sends ? peer.rank() : side.rank());
      if (transfer.peer == peer.group.index && !connected_ways_.contains(way)) ways.insert(way);
    }
    return ways;
  };
  std::set<std::string> ways = new_ways(one, other);
  if (ways != new_ways(other, one)) {
    fail(concat("mismatch: ranks ", one.rank(), " and ", other.rank(),
                " connect different ways at once"));
  }
  connected_ways_.merge(ways);
}

void ThreadFabric::check_for_deadlock() {
  const auto is_stuck = [](const Rank& rank) {
    return rank.gone || (rank.awaited && !rank.awaited->done);
  };
  if (!std::ranges::all_of(ranks_, is_stuck)) return;
  std::string report = "deadlock:";
  for (const Rank& rank : ranks_) {
    if (rank.gone) continue;
    const Posted& first = *rank.queue.front();
    report += concat("\n  rank ", first.rank(), " is in ", first.signature(), " in the ",
                     first.group.name);
  }
  fail(report);
}

void ThreadFabric::fail(const std::string& reason) {
  if (failure_.empty()) failure_ = reason;
  changed_.notify_all();
}

}  // namespace braid::test
