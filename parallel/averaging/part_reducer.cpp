#include "parallel/averaging/part_reducer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "utils/error.h"

namespace braid {

std::vector<double> shares_of_weight(std::span<const double> weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  require(std::isfinite(total) && std::ranges::none_of(weights, [](double w) { return w < 0; }),
          "weights must be finite and not negative");
  require(total > 0, "the total weight is 0, so there is no mean");
  std::vector<double> shares(weights.begin(), weights.end());
  for (double& share : shares) share /= total;
  return shares;
}

TensorPartReducer::TensorPartReducer(std::span<const double> weights)
    : shares_(shares_of_weight(weights)), waiting_(weights.size()) {}

void TensorPartReducer::add(int sender, const at::Tensor& values) {
  if (shares_.at(sender) > 0) waiting_[sender].push_back(values);
}

std::optional<at::Tensor> TensorPartReducer::take_mean() {
  for (size_t sender = 0; sender < shares_.size(); ++sender) {
    if (shares_[sender] > 0 && waiting_[sender].empty()) return {};
  }
  // Terms are scaled before they are summed, so large weights overflow nothing.
  at::Tensor mean;
  for (size_t sender = 0; sender < shares_.size(); ++sender) {
    if (shares_[sender] == 0) continue;
    const at::Tensor& values = waiting_[sender].front();
    require(!mean.defined() || values.sizes() == mean.sizes(), "sender ", sender,
            " has a part of another shape than the others have");
    mean = mean.defined() ? mean.add_(values, shares_[sender]) : values.mul(shares_[sender]);
    waiting_[sender].pop_front();
  }
  return mean;
}

}  // namespace braid
