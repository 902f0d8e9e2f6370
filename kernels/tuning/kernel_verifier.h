#pragma once

#include <c10/util/FunctionRef.h>

#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "kernels/kernels.h"
#include "kernels/tuning/tuning_cache.h"
#include "utils/notice.h"

namespace braid {

// A library's kernel that has a plainer one to fall back on. Both texts go into a notice.
struct Candidate {
  const char* name;
  const char* fallback;
};

// Keeps a library's kernel out of use until its result has matched the reference on this kind of
// GPU. A match is cached on disk. A failure is not, since it may be one card's or one day's: it
// gets one notice, and the next run tries again. Any thread may call.
class KernelVerifier {
 public:
  using Shapes = std::vector<int64_t>;
  using Trial = c10::function_ref<bool()>;  // whether the results match; it may wait for the device

  KernelVerifier(c10::Device device, TuningCache cache, Notify notify)
      : device_(device), cache_(std::move(cache)), notify_(std::move(notify)) {}

  // Runs the trial, unless this candidate's verdict on these shapes is known.
  bool passes(const Candidate& candidate, const Shapes& shapes, Trial trial);

  // Runs the trial, and keeps no verdict. One that throws has failed. The device's peak memory
  // starts afresh after it: a trial takes only what is free, and is no part of what a step needs.
  bool attempt(const Candidate& candidate, Trial trial);

  const TuningCache& cache() const { return cache_; }

  // The names of those whose results have not matched.
  std::set<std::string> wrong() const;

 private:
  c10::Device device_;
  TuningCache cache_;
  Notify notify_;
  mutable std::recursive_mutex mutex_;
  std::map<std::pair<std::string_view, Shapes>, bool> verdicts_;
  std::set<std::string> noticed_;
  std::set<std::string> wrong_;
};

// A file's name in the cache.
std::string cache_key(std::string_view subject, const KernelVerifier::Shapes& shapes);

// Null unless the kernels are fused and the device is a GPU.
std::unique_ptr<KernelVerifier> make_kernel_verifier(Kernels kernels, c10::Device device,
                                                     Notify notify);

// Verifier::passes, or true if the kernels have none.
inline bool is_verified(Kernels kernels, const Candidate& candidate,
                        const KernelVerifier::Shapes& shapes, KernelVerifier::Trial trial) {
  return kernels.verifier() == nullptr || kernels.verifier()->passes(candidate, shapes, trial);
}

}  // namespace braid
