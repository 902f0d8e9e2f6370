#pragma once

#include <string_view>

namespace braid {

// The files of dashboard/ as one page. The build writes this function's source.
std::string_view dashboard_page();

}  // namespace braid
