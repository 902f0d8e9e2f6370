#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <vector>

namespace braid {

// The loss has risen above its trend.
struct Divergence {
  int64_t step;  // the first whose loss belongs to the rise
  double usual;  // the trend's loss before it

  // A checkpoint before one of these steps is worth keeping. The first is the surest, but its
  // checkpoint may have been pruned before there was any suspicion.
  std::vector<int64_t> good_before;
};

// Finds where the loss leaves its trend, however slowly. The trend is the isotonic regression of
// the losses, which may fall but never rise. Two one-sided CUSUMs (Page, 1954) sum the evidence
// that the loss is above it: a wary one confirms a rise, and a keen one dates it if it is slow.
class DivergenceDetector {
 public:
  void add(int64_t step, double loss);

  // No more losses will come: a suspicion is confirmed on less evidence, or else dropped.
  void conclude();

  // A rise that may yet turn out to be noise.
  std::optional<Divergence> suspected() const;

  // Those from which the loss has not come back, oldest first: the first two, and the latest.
  const std::vector<Divergence>& confirmed() const { return confirmed_; }

  // The latest losses, oldest first.
  const std::deque<double>& losses() const { return losses_; }

  // Their median.
  double level() const;

 private:
  struct Block {
    double sum;
    double count;
  };

  struct Cusum {
    // `excess` is in units of the loss's noise, and so is the evidence.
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
  bool continues_last(const Divergence& rise) const;

  int64_t step_ = 0;
  std::deque<double> losses_;
  std::deque<Block> blocks_;  // of the regression, with falling means
  double lowest_mean_ = std::numeric_limits<double>::infinity();  // of a window of losses
  double first_mean_ = std::numeric_limits<double>::infinity();   // of the very first losses
  Cusum coarse_;
  Cusum fine_;
  bool is_sudden_ = false;  // of the wary one's rise
  std::vector<Divergence> confirmed_;
  int64_t last_confirmed_ = 0;
};

}  // namespace braid
