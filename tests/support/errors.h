#pragma once

#include <gmock/gmock.h>

#include "utils/error.h"

namespace braid::test {

// Matches text that has all of `parts`.
template <class... Parts>
auto says(const Parts&... parts) {
  return testing::AllOf(testing::HasSubstr(parts)...);
}

// Matches a function that throws an Error whose message has all of `parts`.
template <class Error = InputError, class... Parts>
auto fails_saying(const Parts&... parts) {
  return testing::ThrowsMessage<Error>(says(parts...));
}

}  // namespace braid::test
