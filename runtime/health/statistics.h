#pragma once

#include <span>
#include <vector>

// Robust summaries of timings, which are noisy and have outliers on the slow side.
namespace braid {

// Of an even count, the lower of the middle two: so of two ranks, the healthy one. Zero if empty.
double low_median(std::vector<double> values);

// For each of two values or more, the median of the others.
std::vector<double> medians_of_others(std::span<const double> values);

// The latest samples of one series, each with what it should have been, as an older and a newer
// half. Slowness counts only if both halves show it, which makes a false alarm as unlikely as two
// in a row.
class TimingWindow {
 public:
  void add(double value, double expected);

  // Whether there are enough samples to decide.
  bool is_ready() const;
  double half_size() const { return static_cast<double>(middle()); }

  double latest_excess() const { return excesses_.empty() ? 0 : excesses_.back(); }

  // These leave out the highest and lowest sample of a half.
  double expected() const;  // of the newer half
  double newer_excess() const;
  double lasting_excess() const;  // the lesser of the halves'

  // The values' standard deviation over their mean.
  double variation() const;

 private:
  size_t middle() const { return values_.size() / 2; }

  std::vector<double> values_;
  std::vector<double> expected_;
  std::vector<double> excesses_;
};

// What one series was like while it was healthy. The first few samples are taken on trust; later
// ones wait to be kept or dropped. They are thinned evenly, so a creeping change does not hide.
class Baseline {
 public:
  bool is_seeded() const;
  void add(double value);
  void commit(bool keeps);

  double usual() const { return usual_; }
  double count() const { return static_cast<double>(kept_.size()); }

  // How far the ninth decile is above the usual.
  double scatter() const { return scatter_; }

 private:
  void keep(std::span<const double> values);

  std::vector<double> kept_;
  std::vector<double> pending_;
  size_t offered_ = 0;
  size_t stride_ = 1;
  double usual_ = 0;
  double scatter_ = 0;
};

}  // namespace braid
