#pragma once

#include <ostream>

#include "runtime/plan/search.h"

namespace braid {

// What `braid plan` has to say.
class PlanReport {
 public:
  // With `as_given`, of the config's own layout. Throws InputError if no layout can run.
  PlanReport(Config config, Hardware hardware, int world, bool as_given, size_t count);

  Json json() const;
  void show(std::ostream& stream) const;

 private:
  Json json_of(const Planned& layout) const;
  std::vector<std::string> notes() const;

  Config config_;
  Hardware hardware_;
  int world_;
  std::vector<Planned> layouts_;
  std::vector<std::string> advice_;
  std::optional<int> ranks_that_would_fit_;
};

// For a job about to start: nothing if its layout is predicted to fit.
std::optional<std::string> misfit_warning(Config config, const Hardware& hardware, int world);

// The line to paste.
std::string overrides_text(const Arrangement& arrangement, const Config& config);

}  // namespace braid
