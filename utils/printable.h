#pragma once

#include <string>
#include <string_view>

namespace braid {

// Sanitizes text against terminal escape injection. Control characters (C0, DEL, C1) not in `kept`
// are escaped as in JSON, so JSON stays JSON; a byte that is not UTF-8 becomes \xNN.
std::string printable(std::string_view text, std::string_view kept = "");

// The same for an error message, keeping the newlines before indented lines.
std::string printable_message(std::string_view text);

}  // namespace braid
