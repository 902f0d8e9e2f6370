#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

#include "utils/text.h"

// Exit statuses, the exceptions that lead to them, and checks that throw.
namespace braid {

inline constexpr int kExitFailed = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitRunAgain = 75;  // saved, and stopped early

// A mistake in a command line, a config or a file. It ends a job with kExitBadInput, so the message
// must stand alone: the key or file, the value, and the fix.
class InputError : public std::runtime_error {
 public:
  template <class... Parts>
  explicit InputError(const Parts&... parts) : std::runtime_error(concat(parts...)) {}
};

// An InputError that another world size might fix.
class MisfitError : public InputError {
 public:
  using InputError::InputError;
};

// A collective or transfer failed, most likely because a peer is gone.
class CommunicationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Checks a precondition; throws std::invalid_argument.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) throw std::invalid_argument(concat(parts...));
}

inline std::string errno_text(int code) { return std::generic_category().message(code); }

}  // namespace braid
