#pragma once

#include "runtime/health/straggler_board.h"

namespace braid {

inline constexpr const char* kPrometheusType = "text/plain; version=0.0.4; charset=utf-8";

// Prometheus text exposition of Progress::status(). Unknown values have no sample.
std::string prometheus_text(const Json& status, const StragglerBoard::View& stragglers);

}  // namespace braid
