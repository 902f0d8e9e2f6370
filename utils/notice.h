#pragma once

#include <exception>
#include <functional>
#include <string>

namespace braid {

// A sink for one-line warnings, about something that Braid has worked round.
using Notify = std::function<void(const std::string& line)>;

// On the standard error, since the standard output may be a program's result.
void print_notice(const std::string& line);

// The message's first sentence, without the advice and stack trace that LibTorch appends.
std::string summary_of(const std::exception& error);

}  // namespace braid
