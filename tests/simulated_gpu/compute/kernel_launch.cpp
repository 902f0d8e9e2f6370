// Runs a launch of one of Braid's kernels, and checks each of its loads and stores. A kernel may
// touch only the allocations that its arguments point into.
#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "tests/simulated_gpu/compute/compute.h"
#include "tests/simulated_gpu/compute/fibres.h"
#include "tests/simulated_gpu/device/report.h"
#include "tests/simulated_gpu/device/streams.h"

// NOLINTNEXTLINE: the linker's names for the two ends of this library, where shared memory lies
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];

namespace simulated_gpu {
namespace {

bool lies_in(auto span, uintptr_t address) {
  return address - reinterpret_cast<uintptr_t>(span.data()) < span.size_bytes();
}

struct KnownKernel {
  const KernelSource* source;
  std::string short_name;
};

const KnownKernel& find_kernel(const std::string& name) {
  thread_local std::map<std::string, KnownKernel> known;
  if (const auto found = known.find(name); found != known.end()) return found->second;
  const std::string without_parameters = name.substr(0, name.rfind('('));
  for (const KernelSource& source : braid_kernels()) {
    const std::unique_ptr<char, void (*)(void*)> type(
        abi::__cxa_demangle(source.type_name, nullptr, nullptr, nullptr), std::free);
    if (std::strstr(type.get(), without_parameters.c_str()) == nullptr) continue;
    const size_t begin = without_parameters.find('<') + 1;
    return known[name] = {&source, without_parameters.substr(begin, name.find(',') - begin)};
  }
  fail("the kernel ", name, " is not simulated");
}

class KernelLaunch {
 public:
  KernelLaunch(Task& task, const KernelSource& source, void** arguments)
      : name_(task.name), source_(&source) {
    for (const size_t size : source.parameter_sizes) {
      starts_.push_back(words_.size());
      words_.resize(words_.size() + (size + sizeof(uintptr_t) - 1) / sizeof(uintptr_t));
      std::memcpy(&words_[starts_.back()], *arguments++, size);
    }
    source.clear_padding(addresses_of_arguments().data());
    for (uintptr_t& word : words_) {
      const AllocationPtr allocation = memory().allocation_at(word, /*needs_live_block=*/true);
      if (!allocation || (allocation->device != kHost && allocation->device != task.stream->device))
        continue;
      word += allocation->to_backing;
      task.largest_operand = std::max(task.largest_operand, allocation->size);
      if (std::ranges::count(operands_, allocation, &Operand::allocation) == 0)
        operands_.push_back(
            {allocation, allocation->begin + allocation->to_backing, allocation->size});
    }
  }

  void run(dim3 grid, dim3 block, Accesses& accesses) {
    std::vector<void*> arguments = addresses_of_arguments();
    arguments_ = arguments;
    running = this;
    for (uint64_t i = uint64_t{grid.x} * grid.y * grid.z; i-- > 0;) {
      const uint3 place{static_cast<unsigned>(i % grid.x),
                        static_cast<unsigned>(i / grid.x % grid.y),
                        static_cast<unsigned>(i / grid.x / grid.y)};
      run_block(place, block, [&] { source_->call(arguments.data()); });
      for (Operand& operand : operands_) operand.hand_over(accesses);
    }
  }

  void check(uintptr_t address, size_t size, bool writes) {
    if (lies_in(std::span(words_), address)) return;
    for (Operand& operand : operands_) {
      if (address - operand.backing >= operand.size) continue;
      if (address + size > operand.backing + operand.size) break;
      auto& [begin, end] = operand.touched[writes ? 1 : 0];
      begin = std::min(begin, address);
      end = std::max(end, address + size);
      return;
    }
    if (lies_in(arguments_, address) || lies_in(std::span(__ehdr_start, _end), address)) return;
    const bool is_near = std::ranges::any_of(operands_, [&](const Operand& operand) {
      return address - (operand.backing - operand.size) < 3 * operand.size + 4096;
    });
    fail(name_, writes ? " writes" : " reads",
         is_near || memory().segment_at(address) ? " outside any allocation that it was given"
                                                 : " through a host pointer",
         ", at ", pointer_to(address));
  }

  static inline KernelLaunch* running = nullptr;

 private:
  struct Operand {
    using Range = std::pair<uintptr_t, uintptr_t>;
    static constexpr Range kUntouched{UINTPTR_MAX, 0};

    AllocationPtr allocation;
    uintptr_t backing;
    size_t size;
    std::array<Range, 2> touched{kUntouched, kUntouched};  // what a block has read, and written

    void hand_over(Accesses& accesses) {
      for (const bool writes : {false, true}) {
        const auto [begin, end] = std::exchange(touched[writes ? 1 : 0], kUntouched);
        if (begin >= end) continue;
        const Access now{allocation, begin - allocation->to_backing, end - allocation->to_backing,
                         writes};
        const auto adjoins = [&](const Access& old) {
          return old.allocation == allocation && old.writes == writes && old.begin <= now.end &&
                 now.begin <= old.end;
        };
        const auto recent = std::span(accesses).last(std::min<size_t>(accesses.size(), 32));
        const auto old = std::ranges::find_if(recent, adjoins);
        if (old == recent.end())
          accesses.push_back(now);
        else
          *old = {allocation, std::min(old->begin, now.begin), std::max(old->end, now.end), writes};
      }
    }
  };

  std::vector<void*> addresses_of_arguments() {
    std::vector<void*> addresses(starts_.size());
    for (size_t i = 0; i < starts_.size(); ++i) addresses[i] = &words_[starts_[i]];
    return addresses;
  }

  std::string name_;
  const KernelSource* source_;
  std::vector<uintptr_t> words_;  // the arguments, with their pointers moved to the backing
  std::vector<size_t> starts_;
  std::span<void*> arguments_;
  std::vector<Operand> operands_;
};

const std::span<const std::byte> stacks_of_fibres = fibre_stacks();

[[gnu::always_inline]] inline void check_access(uintptr_t address, size_t size, bool writes) {
  const bool is_in_kernel = lies_in(stacks_of_fibres, address_of(__builtin_frame_address(0)));
  if (is_in_kernel && !lies_in(stacks_of_fibres, address))
    KernelLaunch::running->check(address, size, writes);
}

}  // namespace

void bind_kernel(Task& task, const std::string& name, dim3 grid, dim3 block, void** arguments) {
  const auto& [source, short_name] = find_kernel(name);
  task.name = short_name;
  // The CUDA Programming Guide, "Launch Bounds".
  if (static_cast<int>(block.x * block.y * block.z) > source->most_threads)
    fail("a launch of ", task.name, " past its launch bounds");
  task.run = [=, launch = KernelLaunch(task, *source, arguments)](Accesses& accesses) mutable {
    launch.run(grid, block, accesses);
  };
}

// NOLINTBEGIN: what -fsanitize=kernel-address,alignment calls
extern "C" {
#define CHECKS_OF_SIZE(size)                                                                  \
  void __asan_load##size##_noabort(uintptr_t address) { check_access(address, size, false); } \
  void __asan_store##size##_noabort(uintptr_t address) { check_access(address, size, true); }
CHECKS_OF_SIZE(1)
CHECKS_OF_SIZE(2)
CHECKS_OF_SIZE(4)
CHECKS_OF_SIZE(8)
CHECKS_OF_SIZE(16)
void __asan_loadN_noabort(uintptr_t address, size_t size) { check_access(address, size, false); }
void __asan_storeN_noabort(uintptr_t address, size_t size) { check_access(address, size, true); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init() {}
void __asan_after_dynamic_init() {}

// The CUDA Programming Guide, "Device Memory Accesses": an address is a multiple of the size.
void __ubsan_handle_type_mismatch_v1_abort() { fail("a kernel uses a misaligned address"); }
}
// NOLINTEND

}  // namespace simulated_gpu
