#pragma once

#include <string>
#include <string_view>

namespace braid {

// Text that a terminal shows and does not obey. Control characters (C0, DEL and C1) other than
// those in `kept` are escaped as in JSON, so JSON stays JSON; a byte that is not UTF-8 becomes
// \xNN.
std::string printable(std::string_view text, std::string_view kept = "");

// The same for an error's message, which may go on in indented lines.
std::string printable_message(std::string_view text);

}  // namespace braid
