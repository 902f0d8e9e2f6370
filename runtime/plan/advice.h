#pragma once

#include "runtime/plan/search.h"

// What to tell a user whose layout, or number of ranks, will not do.
namespace braid {

struct Advice {
  std::string text;
  std::optional<int> ranks;  // on which a layout would fit, if it takes more
};

// For when no layout fits.
Advice advise_more_ranks(const Config& config, const Hardware& hardware, int world);

// For when the config's own does not. It pins nothing.
Advice advise_another_layout(Config config, const Hardware& hardware, int world);

// A number of ranks that divides badly can be slower than a smaller one. Empty if it is not.
Advice advise_fewer_ranks(const Config& config, const Hardware& hardware, int world,
                          const Prediction& best);

// For a job about to start: nothing if its layout is predicted to fit.
std::optional<std::string> out_of_memory_warning(Config config, const Hardware& hardware,
                                                 int world);

// The line to paste.
std::string overrides_text(const ParallelLayout& layout, const Config& config);

}  // namespace braid
