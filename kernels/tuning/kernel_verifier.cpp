#include "kernels/tuning/kernel_verifier.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <torch/headeronly/version.h>

#include "utils/files.h"
#include "utils/gpu.h"
#include "utils/hash.h"
#include "utils/text.h"

namespace braid {
namespace {

constexpr const char* kMatched = "matched";

// Cached results hold for one GPU model and one set of library versions.
std::string gpu_identity(c10::Device device) {
  const GpuVersions versions = gpu_versions();
  return concat(gpu_properties(device.index()).name, " driver ", versions.driver, " cublas ",
                versions.cublas, " cudnn ", versions.cudnn, " torch ", TORCH_VERSION);
}

}  // namespace

bool KernelVerifier::passes(const Candidate& candidate, const Shapes& shapes, Trial trial) {
  const std::scoped_lock lock(mutex_);
  const auto [verdict, is_new] = verdicts_.try_emplace({candidate.name, shapes}, false);
  if (!is_new) return verdict->second;
  const std::string key = cache_key(candidate.name, shapes);
  if (cache_.get(key) == kMatched) return verdict->second = true;
  verdict->second = attempt(candidate, trial);
  if (verdict->second) cache_.put(key, kMatched);
  return verdict->second;
}

bool KernelVerifier::attempt(const Candidate& candidate, Trial trial) {
  const std::scoped_lock lock(mutex_);
  const auto forget_peak = c10::make_scope_exit([&] {
    if (device_.is_cuda()) reset_gpu_peak_bytes(device_.index());
  });
  std::string trouble = "gives wrong results on this GPU";
  try {
    if (trial()) return true;
    wrong_.insert(candidate.name);
  } catch (const c10::OutOfMemoryError&) {
    trouble = "could not be checked, for lack of memory";
  } catch (const std::exception& error) {
    trouble = concat("fails on this GPU (", summary_of(error), ')');
    clear_gpu_error();
  }
  if (noticed_.insert(candidate.name).second)
    notify_(concat(candidate.name, ' ', trouble, "; falling back to ", candidate.fallback));
  return false;
}

size_t KernelVerifier::race(const Candidate& subject, const Shapes& shapes, size_t count,
                            c10::function_ref<Entrants()> enter) {
  const std::scoped_lock lock(mutex_);
  const auto [known, is_new] = winners_.try_emplace({subject.name, shapes}, 0);
  size_t& winner = known->second;
  if (!is_new) return winner;
  const std::string key = cache_key(concat("the race of ", subject.name), shapes);
  const std::optional<std::string> cached = cache_.get(key);
  for (size_t i = 0; i < count; ++i) {
    if (cached == std::to_string(i)) return winner = i;
  }
  attempt(subject, [&] {
    const Entrants entrants = enter();
    winner = fastest_of(device_, entrants);
    if (entrants[winner]) cache_.put(key, std::to_string(winner));
    return true;
  });
  return winner;
}

std::set<std::string> KernelVerifier::wrong() const {
  const std::scoped_lock lock(mutex_);
  return wrong_;
}

std::string cache_key(std::string_view subject, const KernelVerifier::Shapes& shapes) {
  uint64_t key = 0;
  for (const int64_t number : shapes) key = named_key(key, std::to_string(number));
  return concat(subject, ' ', std::hex, key);
}

std::unique_ptr<KernelVerifier> make_kernel_verifier(Kernels kernels, c10::Device device,
                                                     Notify notify) {
  if (!kernels.is_fused() || !device.is_cuda()) return nullptr;
  return std::make_unique<KernelVerifier>(
      device, TuningCache(user_cache_folder(), gpu_identity(device)), std::move(notify));
}

}  // namespace braid
