#pragma once

#include <span>
#include <string>
#include <vector>

#include "parallel/batch.h"
#include "parallel/mesh.h"

namespace braid {

struct LossMetric {
  std::string name;
  double value;
};

// A loss over tokens' log-probabilities whose gradient is not known until a whole micro-batch's
// are. The next-token loss is not one: each token's weight is 1 / token_count, so the head needs
// only one pass for it.
class Loss {
 public:
  struct Result {
    at::Tensor value;    // float scalar: this context rank's share of the global batch's loss
    at::Tensor weights;  // float [tokens]: the value's gradient by each token's cross-entropy
  };

  // Means over the samples.
  struct Summary {
    double loss;
    int64_t samples;
    std::vector<LossMetric> metrics;
  };

  virtual ~Loss() = default;

  // `log_probs` is float [tokens], for this context rank's flattened labels, and 0 where they are
  // masked. All context ranks must call. No host sync.
  virtual Result compute(const at::Tensor& log_probs, const Batch& batch,
                         const Mesh& mesh) const = 0;

  // A double vector of this rank's sums over `batches`, after their forward. summarize() takes
  // the total over the ranks, and over any number of such calls.
  virtual at::Tensor statistics(std::span<const Batch> batches) const = 0;
  virtual Summary summarize(std::span<const double> statistics) const = 0;

  // Those of a Summary's metrics.
  virtual std::vector<std::string> metric_names() const = 0;
};

}  // namespace braid
