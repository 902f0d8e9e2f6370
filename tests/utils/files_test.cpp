#include "utils/files.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

namespace braid::test {
namespace {

// As a rank's watchdog and its training thread both write its error file.
TEST(WriteAtomically, LeavesOneWholeTextWhenTwoThreadsWrite) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "error.json";
  const std::array texts{std::string(100, 'a'), std::string(20000, 'b')};
  std::atomic<int> faults = 0;
  const auto write_and_read = [&](const std::string& text) {
    for (int i = 0; i < 500; ++i) {
      try {
        write_atomically(path, text);
        faults += std::ranges::count(texts, read_file(path, "the test")) == 1 ? 0 : 1;
      } catch (const std::exception&) {
        ++faults;
      }
    }
  };
  {
    const std::jthread other(write_and_read, texts[0]);
    write_and_read(texts[1]);
  }
  EXPECT_EQ(faults, 0);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace braid::test
