// NCCL, under the real c10d. From its manual's "Collective Operations" and "Point-to-point
// communication": all ranks give the same count, type, root and reduction, in the same order, and a
// send may block until it is received. Here every send does.
#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "tests/simulated_gpu/api/links.h"
#include "tests/simulated_gpu/api/views.h"
#include "tests/simulated_gpu/device/settings.h"
#include "tests/simulated_gpu/device/streams.h"

struct ncclComm {  // NOLINT(readability-identifier-naming)
  int rank;
  int size;
  std::unique_ptr<simulated_gpu::Links> links;
  std::set<std::string> connections;
  std::atomic<ncclResult_t> error = ncclSuccess;
  std::atomic<bool> is_aborted = false;
};

namespace simulated_gpu {
namespace {

// One call, as the messages that it sends and receives. A rank's message to itself stays here.
struct Exchange {
  struct Receive {
    int peer;
    void* target;  // null if it only takes part in `reduce`
    std::optional<std::string> bytes;
  };

  ncclComm* communicator;
  std::string label;
  size_t message_bytes;
  std::vector<std::pair<int, const void*>> sends;  // a null source sends the label alone
  std::vector<Receive> receives;
  std::function<void(std::vector<Receive>&)> reduce;

  void post() {
    const bool has_values = message_bytes <= settings().value_bytes;
    for (const auto& [peer, source] : sends) {
      std::string bytes;
      if (source != nullptr && has_values)
        bytes.assign(static_cast<const char*>(source), message_bytes);
      if (peer != communicator->rank)
        communicator->links->send(peer, {label, std::move(bytes)});
      else
        std::ranges::find(receives, peer, &Receive::peer)->bytes = std::move(bytes);
    }
  }

  // A peer's messages are taken in order, so not while an earlier call `awaits` one.
  void collect(std::set<std::pair<ncclComm*, int>>& awaits) {
    Links& links = *communicator->links;
    for (Receive& receive : receives) {
      if (receive.bytes || awaits.contains({communicator, receive.peer})) continue;
      if (std::optional<Links::Message> message = links.take(receive.peer)) {
        if (message->label != label) {
          fail("the ranks' calls of NCCL do not match: ", label, " meets ", message->label,
               " of the group's rank ", receive.peer);
        }
        receive.bytes = std::move(message->bytes);
        continue;
      }
      awaits.emplace(communicator, receive.peer);
      if (links.is_gone(receive.peer)) communicator->error = ncclRemoteError;
    }
  }

  bool is_delivered() const {
    return std::ranges::all_of(
        sends, [&](const auto& send) { return communicator->links->has_taken_all(send.first); });
  }

  void finish() {
    if (message_bytes > settings().value_bytes) return;
    if (reduce) return reduce(receives);
    for (const Receive& receive : receives) {
      if (receive.target != nullptr && receive.bytes)
        std::memcpy(receive.target, receive.bytes->data(), message_bytes);
    }
  }
};

// The calls between ncclGroupStart and ncclGroupEnd are one kernel.
struct Group {
  std::vector<Exchange> exchanges;
  bool is_posted = false;

  bool poll() {
    ncclComm& first = *exchanges.front().communicator;
    if (first.is_aborted) return true;
    if (!std::exchange(is_posted, true)) {
      if (first.rank == 1 && is_broken("link")) first.error = ncclRemoteError;
      if (first.error == ncclSuccess) std::ranges::for_each(exchanges, &Exchange::post);
    }
    if (first.error != ncclSuccess) return false;
    std::set<std::pair<ncclComm*, int>> awaits;
    for (Exchange& exchange : exchanges) exchange.collect(awaits);
    if (!awaits.empty() || !std::ranges::all_of(exchanges, &Exchange::is_delivered)) return false;
    std::ranges::for_each(exchanges, &Exchange::finish);
    return true;
  }
};

struct OpenGroup {
  int depth = 0;
  std::optional<Task> task;
  Group group;
};
thread_local OpenGroup open_group;

ncclResult_t end_group_if_outermost() {
  if (open_group.depth > 0 || !open_group.task) return ncclSuccess;
  Task task = std::move(*open_group.task);
  task.poll = [group = std::make_shared<Group>(std::exchange(open_group, {}).group)] {
    return group->poll();
  };
  return streams().enqueue(std::move(task)) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

cudaDataType_t cuda_type(ncclDataType_t type) {
  static const std::map<ncclDataType_t, cudaDataType_t> types{{ncclInt8, CUDA_R_8I},
                                                              {ncclUint8, CUDA_R_8U},
                                                              {ncclInt32, CUDA_R_32I},
                                                              {ncclInt64, CUDA_R_64I},
                                                              {ncclFloat16, CUDA_R_16F},
                                                              {ncclFloat32, CUDA_R_32F},
                                                              {ncclFloat64, CUDA_R_64F},
                                                              {ncclBfloat16, CUDA_R_16BF},
                                                              {ncclFloat8e4m3, CUDA_R_8F_E4M3},
                                                              {ncclFloat8e5m2, CUDA_R_8F_E5M2}};
  return types.at(type);
}

// Builds an Exchange. Buffers hold one message, or `size` of them.
class Call {
 public:
  Call(const char* name, ncclComm_t communicator, cudaStream_t stream, size_t count,
       ncclDataType_t type, const std::string& detail = "")
      : shape_{nullptr, cuda_type(type), {static_cast<int64_t>(count)}, {1}},
        exchange_{communicator, text(name, '(', count, " of type ", type, detail, ')'),
                  count * bytes_of(shape_.type)},
        task_(open_group.task ? *open_group.task : open_group.task.emplace(name, stream)) {
    if (task_.stream != streams().resolve(stream)) fail("a group on two streams is not simulated");
  }

  Call& send(int peer, const void* buffer, int part = 0) {
    exchange_.sends.emplace_back(peer, touch(buffer, part, false));
    return *this;
  }
  Call& receive(int peer, void* buffer, int part = 0) {
    exchange_.receives.push_back({peer, touch(buffer, part, true)});
    return *this;
  }

  // Even if a buffer is null the label travels, so that all ranks check each other's.
  Call& with_all(const void* source, bool source_has_parts, void* target, bool target_has_parts) {
    for (int peer = 0; peer < exchange_.communicator->size; ++peer)
      send(peer, source, source_has_parts ? peer : 0)
          .receive(peer, target, target_has_parts ? peer : 0);
    return *this;
  }

  Call& reduce_into(void* target, ncclRedOp_t operation) {
    if (operation != ncclSum && operation != ncclMax) fail("that reduction is not simulated");
    View output = shape_;
    output.data = touch(target, 0, true);
    exchange_.reduce = [output, operation](std::vector<Exchange::Receive>& receives) {
      std::vector<View> parts(receives.size(), output);
      for (size_t i = 0; i < parts.size(); ++i) {
        if (auto& bytes = receives[i].bytes) parts[i].data = bytes->data();
      }
      if (output.data != nullptr) compute_reduction(output, parts, operation == ncclMax);
    };
    return *this;
  }

  // NCCL's enqueue.cc and init.cc: each connection to a peer gets its buffers at its first use, and
  // so does each algorithm unless NCCL_RUNTIME_CONNECT is 0.
  ncclResult_t queue(const std::string& connection = "") {
    const char* const lazily = std::getenv("NCCL_RUNTIME_CONNECT");
    const bool is_collective = connection.empty();
    const std::string used =
        is_collective ? text(task_.name, exchange_.message_bytes >> 14 > 0) : connection;
    if ((!is_collective || lazily == nullptr || std::string(lazily) != "0") &&
        exchange_.communicator->connections.insert(used).second) {
      trace(text("NCCL allocates for ", used, " in ", exchange_.communicator));
    }
    open_group.group.exchanges.push_back(std::move(exchange_));
    return end_group_if_outermost();
  }

 private:
  void* touch(const void* buffer, int part, bool writes) {
    if (buffer == nullptr) return nullptr;
    const size_t bytes = exchange_.message_bytes;
    return task_.touch(static_cast<const char*>(buffer) + part * bytes, bytes, writes);
  }

  View shape_;
  Exchange exchange_;
  Task& task_;
};

// NCCL's init.cc: "Duplicate GPU detected", among the ranks of one host.
bool has_duplicate_gpu(ncclComm& communicator) {
  const char* const host = std::getenv("NCCL_HOSTID");
  const std::string own =
      text(host != nullptr ? host : "", " GPU ", settings().gpus.at(this_thread().device));
  bool found = false;
  for (int peer = 0; peer < communicator.size; ++peer) {
    if (peer != communicator.rank) communicator.links->send(peer, {own});
  }
  for (int peer = 0; peer < communicator.size; ++peer) {
    std::optional<Links::Message> theirs;
    while (peer != communicator.rank && !(theirs = communicator.links->take(peer)))
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    found |= theirs && theirs->label == own;
  }
  return found;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  *id = {};
  text("simulated-nccl-", random(), '-', random()).copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* /*config*/) {
  if (streams().check_unsafe(__func__) != cudaSuccess) return ncclUnhandledCudaError;
  *communicator = new ncclComm{rank, size, std::make_unique<Links>(id.internal, rank, size)};
  if (!has_duplicate_gpu(**communicator)) return ncclSuccess;
  report_violation("NCCL does not support two ranks on one GPU of one host");
  return ncclInvalidUsage;
}

// A communicator is never freed, since the device may still hold its calls.
ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  communicator->is_aborted = true;
  return executor().wake(), ncclSuccess;
}
ncclResult_t ncclCommFinalize(ncclComm_t /*communicator*/) { return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t /*communicator*/) {
  return cudaDeviceSynchronize() == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* error) {
  return *error = communicator->error, ncclSuccess;
}
ncclResult_t ncclCommCount(ncclComm_t communicator, int* size) {
  return *size = communicator->size, ncclSuccess;
}
ncclResult_t ncclCommUserRank(ncclComm_t communicator, int* rank) {
  return *rank = communicator->rank, ncclSuccess;
}

ncclResult_t ncclGroupStart() { return ++open_group.depth, ncclSuccess; }
ncclResult_t ncclGroupEnd() { return --open_group.depth, end_group_if_outermost(); }

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  return Call(__func__, communicator, stream, count, type, text(", reduction ", operation))
      .with_all(input, false, nullptr, false)
      .reduce_into(output, operation)
      .queue();
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t operation, int root, ncclComm_t communicator,
                        cudaStream_t stream) {
  return Call(__func__, communicator, stream, count, type, text(", root ", root))
      .with_all(input, false, nullptr, false)
      .reduce_into(communicator->rank == root ? output : nullptr, operation)
      .queue();
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t communicator,
                               cudaStream_t stream) {
  return Call(__func__, communicator, stream, count, type, text(", reduction ", operation))
      .with_all(input, true, nullptr, false)
      .reduce_into(output, operation)
      .queue();
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  Call call(__func__, communicator, stream, count, type);
  const size_t bytes = count * bytes_of(cuda_type(type));
  for (int peer = 0; peer < communicator->size; ++peer) {
    const bool is_in_place = address_of(input) == address_of(output) + peer * bytes;
    call.send(peer, input)
        .receive(peer, is_in_place && peer == communicator->rank ? nullptr : output, peer);
  }
  return call.queue();
}

ncclResult_t ncclAlltoAll(const void* input, void* output, size_t count, ncclDataType_t type,
                          ncclComm_t communicator, cudaStream_t stream) {
  return Call(__func__, communicator, stream, count, type)
      .with_all(input, true, output, true)
      .queue();
}

ncclResult_t ncclBcast(void* data, size_t count, ncclDataType_t type, int root,
                       ncclComm_t communicator, cudaStream_t stream) {
  Call call(__func__, communicator, stream, count, type, text(", root ", root));
  const bool is_root = communicator->rank == root;
  for (int peer = 0; peer < communicator->size; ++peer)
    call.send(peer, is_root ? data : nullptr)
        .receive(peer, peer == root && !is_root ? data : nullptr);
  return call.queue();
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return Call("ncclSend/ncclRecv", communicator, stream, count, type)
      .send(peer, input)
      .queue(text("sends to ", peer));
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return Call("ncclSend/ncclRecv", communicator, stream, count, type)
      .receive(peer, output)
      .queue(text("receives from ", peer));
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace simulated_gpu
