#pragma once

#include "runtime/health/straggler_board.h"

namespace braid {

inline constexpr const char* kPrometheusType = "text/plain; version=0.0.4; charset=utf-8";

// `status` is Progress's. What is not known has no sample.
std::string prometheus_text(const Json& status, const StragglerBoard::View& stragglers);

}  // namespace braid
