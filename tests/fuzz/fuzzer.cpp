// libFuzzer's entry points. BRAID_READER names the reader, and the working directory is scratch.

#include "tests/fuzz/readers.h"
#include "utils/error.h"
#include "utils/host.h"

namespace {

braid::test::FuzzedReader chosen_reader() {
  return braid::test::fuzzed_readers().at(braid::environment_variable("BRAID_READER").value_or(""));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  std::filesystem::create_directory("seeds");
  for (int number = 0; const std::string& seed : chosen_reader().seeds())
    braid::write_atomically(braid::concat("seeds/", number++), seed);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const braid::test::FuzzedReader reader = chosen_reader();
  try {
    reader.read({data, size}, ".");
  } catch (const braid::InputError&) {
    return 0;  // a refusal is a right answer
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
