#include "kernels/tuning/loss_tuning.h"

#include <array>

#include "kernels/cross_entropy.h"
#include "kernels/tuning/kernel_verifier.h"
#include "kernels/tuning/trials.h"
#include "utils/gpu.h"

namespace braid {

int64_t fastest_rows_in_flight(Kernels kernels, const at::Tensor& logits) {
  constexpr Candidate kFewerRows{"cross-entropy on fewer rows at once", "all rows at once"};
  constexpr int64_t kTrialRowsOfAnSm = 16;
  if (kernels.verifier() == nullptr || !logits.is_cuda()) return kAllRows;
  const int64_t sms = gpu_multiprocessors(logits.device().index());
  if (logits.size(0) <= sms) return kAllRows;
  const std::array choices{kAllRows, 2 * sms, sms};
  const auto enter = [&] {
    const at::Tensor trial =
        RandomOperands(logits.device()).like(logits.slice(0, 0, kTrialRowsOfAnSm * sms));
    const at::Tensor labels = trial.new_zeros({trial.size(0)}, at::kLong);
    const at::Tensor count = trial.new_ones({}, at::kFloat);
    Entrants entrants;
    for (const int64_t rows : choices) {
      entrants.emplace_back([=] {
        cross_entropy(Kernels(kernels.launcher()), trial, labels, trial.size(1), count, rows);
      });
    }
    return entrants;
  };
  return choices.at(
      kernels.verifier()->race(kFewerRows, signature_of({&logits}, {}), choices.size(), enter));
}

}  // namespace braid
