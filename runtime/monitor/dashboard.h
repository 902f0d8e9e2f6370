#pragma once

#include <string_view>

namespace braid {

// The web dashboard: dashboard/ as one page. cmake/EmbedDashboard.cmake generates the definition.
std::string_view dashboard_page();

}  // namespace braid
