#pragma once

#include <ostream>

#include "runtime/plan/advice.h"

namespace braid {

// The output of `braid plan`.
class PlanReport {
 public:
  // `as_given`: only the config's own layout. Throws InputError if no layout can run.
  PlanReport(Config config, Hardware hardware, int world, bool as_given, size_t count);

  Json json() const;
  void show(std::ostream& stream) const;

 private:
  Json json_of(const PlannedLayout& planned) const;
  std::vector<std::string> notes() const;

  Config config_;
  Hardware hardware_;
  int world_;
  std::vector<PlannedLayout> layouts_;
  Advice advice_;
};

}  // namespace braid
