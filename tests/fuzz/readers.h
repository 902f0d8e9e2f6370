#pragma once

#include <map>
#include <string>
#include <vector>

#include "utils/files.h"

namespace braid::test {

// Gives any bytes to one of Braid's readers, and uses what comes out as a job would.
struct FuzzedReader {
  // It may throw InputError, and must fail in no other way. `folder` is for its files.
  void (*read)(const std::string& bytes, const std::filesystem::path& folder);

  // Inputs that it accepts, to start from.
  std::vector<std::string> (*seeds)();
};

std::map<std::string, FuzzedReader> fuzzed_readers();

}  // namespace braid::test
