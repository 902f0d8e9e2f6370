#include "kernels/tuned/verifier.h"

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

// All for which a verdict, or a choice, holds.
std::string gpu_identity(c10::Device device) {
  const GpuVersions versions = gpu_versions();
  return concat(gpu_properties(device.index()).name, " driver ", versions.driver, " cublas ",
                versions.cublas, " cudnn ", versions.cudnn, " torch ", TORCH_VERSION);
}

}  // namespace

bool Verifier::passes(const Candidate& candidate, const Shapes& shapes, Trial trial) {
  const std::scoped_lock lock(mutex_);
  const auto [verdict, is_new] = verdicts_.try_emplace({candidate.name, shapes}, false);
  if (!is_new) return verdict->second;
  const std::string question = question_about(candidate.name, shapes);
  if (cache_.recall(question) == kMatched) return verdict->second = true;
  verdict->second = attempt(candidate, trial);
  if (verdict->second) cache_.keep(question, kMatched);
  return verdict->second;
}

bool Verifier::attempt(const Candidate& candidate, Trial trial) {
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

std::set<std::string> Verifier::wrong() const {
  const std::scoped_lock lock(mutex_);
  return wrong_;
}

std::string question_about(std::string_view subject, const Verifier::Shapes& shapes) {
  uint64_t key = 0;
  for (const int64_t number : shapes) key = named_key(key, std::to_string(number));
  return concat(subject, ' ', std::hex, key);
}

std::unique_ptr<Verifier> verifier_for(Kernels kernels, c10::Device device, Notify notify) {
  if (!kernels.is_fused() || !device.is_cuda()) return nullptr;
  return std::make_unique<Verifier>(device, Choices(user_cache_folder(), gpu_identity(device)),
                                    std::move(notify));
}

}  // namespace braid
