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
