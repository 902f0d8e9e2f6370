#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <vector>

namespace braid {

// A sustained rise of the loss above its trend.
struct Divergence {
  int64_t step;  // the first step of the rise
  double usual;  // the trend's loss before the rise

  // Steps before which a checkpoint is worth keeping. The first is the safest, but its checkpoint
  // may have been pruned before the rise was suspected.
  std::vector<int64_t> good_before;
};

// Detects loss divergence, however slow. The trend is a non-increasing isotonic regression of the
// losses. Two one-sided CUSUMs (Page, 1954) sum the loss's excess over it: the coarse one confirms
// a rise, and the fine one dates a slow rise.
class DivergenceDetector {
 public:
  void add(int64_t step, double loss);

  // Call after the last loss. Confirms a suspected rise on less evidence, or drops it.
  void conclude();

  // A rise that may yet turn out to be noise.
  std::optional<Divergence> suspected() const;

  // Rises from which the loss has not recovered, oldest first: the first two, and the latest.
  const std::vector<Divergence>& confirmed() const { return confirmed_; }

  // The latest losses, oldest first.
  const std::deque<double>& losses() const { return losses_; }

  // The median of the last 16 losses.
  double level() const;

 private:
  struct Block {
    double sum;
    double count;
  };

  struct Cusum {
    // `excess` and `evidence` are in units of the loss's noise.
    void add(int64_t step, double excess, double usual, double enough_to_suspect);

    double evidence = 0;
    std::optional<Divergence> rise;  // while there is any evidence
    bool is_suspect = false;
  };

  double usual_noise() const;
  double trend() const;
  double lowest_level(double noise) const;
  void fit(double loss);
  double update_cusums(int64_t step, double loss);
  std::optional<Divergence> suspicion() const;
  void confirm();

  int64_t step_ = 0;
  std::deque<double> losses_;
  std::deque<Block> blocks_;  // of the regression, with falling means
  double lowest_mean_ = std::numeric_limits<double>::infinity();  // of a window of losses
  double first_mean_ = std::numeric_limits<double>::infinity();   // of the very first losses
  Cusum coarse_;
  Cusum fine_;
  bool is_sudden_ = false;  // the coarse CUSUM's rise began with a jump
  std::vector<Divergence> confirmed_;
  int64_t last_confirmed_ = 0;
};

}  // namespace braid
