// swapcontext makes a system call at each switch, so it only starts a fibre, and _longjmp does the
// rest. A fortified _longjmp would refuse to change stacks.
#undef _FORTIFY_SOURCE
#include "tests/simulated_gpu/compute/fibres.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>

#include "tests/simulated_gpu/device/report.h"

namespace simulated_gpu {
namespace {

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = (64 << 10) + 320;  // so that their tops do not share cache sets

struct Barrier {
  int expected = 0;
  int arrived = 0;
  int round = 0;
};

struct Fibre {
  jmp_buf context;
  ThreadPlace place;
  bool has_begun;
  bool has_ended;
};

struct Block {
  std::array<std::array<char, kStackBytes>, kMaxThreads> stacks;
  std::array<Fibre, kMaxThreads> fibres;
  jmp_buf scheduler;
  const std::function<void()>* body;
  int running;
  bool has_moved;
  Barrier whole;
  std::array<Barrier, kMaxThreads / kWarpSize> warps;
  std::array<std::array<uint64_t, kMaxThreads>, 2> shuffled;  // by the round's parity
};
Block current_block;

void yield() {
  if (_setjmp(current_block.fibres[current_block.running].context) == 0)
    _longjmp(current_block.scheduler, 1);
}

void meet_at(Barrier& barrier) {
  const int round = barrier.round;
  current_block.has_moved = true;
  if (++barrier.arrived == barrier.expected) barrier = {barrier.expected, 0, round + 1};
  while (barrier.round == round) yield();
}

void run_bodies() {
  while (true) {
    (*current_block.body)();
    current_block.fibres[current_block.running].has_ended = current_block.has_moved = true;
    yield();
  }
}

void start(int thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {current_block.stacks[thread].data(), 0, kStackBytes};
  makecontext(&context, run_bodies, 0);
  current_block.fibres[thread].has_begun = true;
  setcontext(&context);
}

void resume(int thread) {
  current_block.running = thread;
  thread_place = current_block.fibres[thread].place;
  if (_setjmp(current_block.scheduler) != 0) return;
  Fibre& fibre = current_block.fibres[current_block.running];
  fibre.has_begun ? _longjmp(fibre.context, 1) : start(current_block.running);
}

// False if it could not move.
bool run_warp(int first, int end) {
  for (bool has_moved = false;; has_moved = true) {
    current_block.has_moved = false;
    for (int thread = end; thread-- > first;) {
      if (!current_block.fibres[thread].has_ended) resume(thread);
    }
    if (!current_block.has_moved) return has_moved;
  }
}

}  // namespace

void run_block(uint3 block, dim3 block_size, const std::function<void()>& body) {
  const unsigned threads = block_size.x * block_size.y * block_size.z;
  const auto count = static_cast<int>(threads);
  current_block.body = &body;
  current_block.whole = {count};
  current_block.warps.fill({kWarpSize});
  for (unsigned i = 0; i < threads; ++i) {
    const uint3 thread{i % block_size.x, i / block_size.x % block_size.y,
                       i / block_size.x / block_size.y};
    current_block.fibres[i].place = {thread, block, {block_size.x, block_size.y, block_size.z}};
    current_block.fibres[i].has_ended = false;
  }
  const auto fibres = std::span(current_block.fibres).first(threads);
  while (!std::ranges::all_of(fibres, &Fibre::has_ended)) {
    bool has_moved = false;
    for (int first = (count - 1) / kWarpSize * kWarpSize; first >= 0; first -= kWarpSize)
      has_moved |= run_warp(first, std::min(first + kWarpSize, count));
    // The CUDA Programming Guide, "Synchronization Functions" and "Warp Shuffle Functions".
    if (!has_moved) fail("some threads wait at a barrier or a shuffle that others never reach");
  }
}

std::span<const std::byte> fibre_stacks() noexcept {
  return std::as_bytes(std::span(current_block.stacks));
}

void synchronize_block() { meet_at(current_block.whole); }

uint64_t shuffle_xor(uint64_t bits, int distance) {
  const int thread = current_block.running;
  Barrier& warp = current_block.warps[thread / kWarpSize];
  auto& slots = current_block.shuffled[warp.round % 2];
  slots[thread] = bits;
  meet_at(warp);
  return slots[thread ^ distance];
}

}  // namespace simulated_gpu
