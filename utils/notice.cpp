#include "utils/notice.h"

#include <algorithm>
#include <iostream>

#include "utils/printable.h"

namespace braid {

void print_notice(const std::string& line) { std::cerr << "notice  " + printable(line) + '\n'; }

std::string summary_of(const std::exception& error) {
  const std::string message = error.what();
  return message.substr(0, std::min(message.find('\n'), message.find(". ")));
}

}  // namespace braid
