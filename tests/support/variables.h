#pragma once

#include <cstdlib>
#include <map>

#include "runtime/bootstrap/environment.h"

namespace braid::test {

// Sets environment variables for as long as it lives. An empty value counts as none.
class ScopedVariables {
 public:
  explicit ScopedVariables(const std::map<std::string, std::string>& variables) {
    for (const auto& [name, value] : variables) {
      before_[name] = environment_variable(name.c_str());
      setenv(name.c_str(), value.c_str(), 1);
    }
  }
  ScopedVariables(const ScopedVariables&) = delete;
  ScopedVariables& operator=(const ScopedVariables&) = delete;
  ~ScopedVariables() {
    for (const auto& [name, value] : before_)
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

 private:
  std::map<std::string, std::optional<std::string>> before_;
};

}  // namespace braid::test
