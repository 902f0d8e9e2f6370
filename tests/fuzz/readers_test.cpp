#include "tests/fuzz/readers.h"

#include <random>

#include "tests/support/errors.h"

namespace braid::test {
namespace {

// Otherwise the fuzzer would start from inputs that end at the first check.
TEST(FuzzedReaders, AcceptTheirSeeds) {
  const TemporaryFolder folder;
  for (const auto& [name, reader] : fuzzed_readers()) {
    for (const std::string& seed : reader.seeds())
      EXPECT_NO_THROW(reader.read(seed, folder.path())) << name << ": " << seed;
  }
}

TEST(FuzzedReaders, FailOnlyWithInputErrorsWhenAByteIsChanged) {
  const TemporaryFolder folder;
  std::mt19937 random(1);
  for (const auto& [name, reader] : fuzzed_readers()) {
    const std::vector<std::string> seeds = reader.seeds();
    int refusals = 0;
    for (int trial = 0; trial < 100; ++trial) {
      std::string bytes = seeds[random() % seeds.size()];
      const size_t place = random() % bytes.size();
      bytes[place] = static_cast<char>(random());
      try {
        reader.read(bytes, folder.path());
      } catch (const InputError&) {
        ++refusals;
      }
    }
    EXPECT_GT(refusals, 0) << name;
  }
}

}  // namespace
}  // namespace braid::test
