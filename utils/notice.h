#pragma once

#include <exception>
#include <functional>
#include <string>

namespace braid {

// Takes one line for the user, about something that Braid has worked round.
using Notify = std::function<void(const std::string& line)>;

// On the standard error, since the standard output may be a program's result.
void print_notice(const std::string& line);

// The first sentence of its message, which for LibTorch's errors runs on into advice and a stack.
std::string summary_of(const std::exception& error);

}  // namespace braid
