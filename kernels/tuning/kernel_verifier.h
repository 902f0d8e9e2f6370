#pragma once

#include <c10/util/FunctionRef.h>

#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "kernels/kernels.h"
#include "kernels/tuning/timing.h"
#include "kernels/tuning/tuning_cache.h"
#include "utils/notice.h"

namespace braid {

// A library kernel to check, and its fallback, as named in the notice of a failure.
struct Candidate {
  const char* name;
  const char* fallback;
};

// Checks a vendor library's kernel against the reference on this GPU model before its first use. A
// pass is cached on disk. A failure may be transient or one card's, so it only gives one notice,
// and the next run checks again. Thread-safe.
class KernelVerifier {
 public:
  using Shapes = std::vector<int64_t>;
  using Trial = c10::function_ref<bool()>;  // whether the results match; it may wait for the device

  KernelVerifier(c10::Device device, TuningCache cache, Notify notify)
      : device_(device), cache_(std::move(cache)), notify_(std::move(notify)) {}

  // Runs the trial, unless this candidate's result for these shapes is known.
  bool passes(const Candidate& candidate, const Shapes& shapes, Trial trial);

  // Runs the trial uncached; an exception is a failure. Then resets the device's peak memory, since
  // a trial uses only free memory and is no part of what a step needs.
  bool attempt(const Candidate& candidate, Trial trial);

  // fastest_of() the `count` entrants that `enter` makes, timed once for each subject and shapes
  // and cached like a pass. It is 0 if they cannot be timed.
  size_t race(const Candidate& subject, const Shapes& shapes, size_t count,
              c10::function_ref<Entrants()> enter);

  const TuningCache& cache() const { return cache_; }

  // The candidates that gave wrong results.
  std::set<std::string> wrong() const;

 private:
  c10::Device device_;
  TuningCache cache_;
  Notify notify_;
  mutable std::recursive_mutex mutex_;
  std::map<std::pair<std::string_view, Shapes>, bool> verdicts_;
  std::map<std::pair<std::string_view, Shapes>, size_t> winners_;
  std::set<std::string> noticed_;
  std::set<std::string> wrong_;
};

// A key for the TuningCache.
std::string cache_key(std::string_view subject, const KernelVerifier::Shapes& shapes);

// Null unless the kernels are fused and the device is a GPU.
std::unique_ptr<KernelVerifier> make_kernel_verifier(Kernels kernels, c10::Device device,
                                                     Notify notify);

// KernelVerifier::passes, or true if `kernels` have no verifier.
inline bool is_verified(Kernels kernels, const Candidate& candidate,
                        const KernelVerifier::Shapes& shapes, KernelVerifier::Trial trial) {
  return kernels.verifier() == nullptr || kernels.verifier()->passes(candidate, shapes, trial);
}

}  // namespace braid
