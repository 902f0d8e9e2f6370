#include "runtime/monitor/records.h"

#include <gmock/gmock.h>

#include "utils/text.h"

namespace braid::test {
namespace {

std::vector<std::string> lines_in(const std::string& text) {
  std::istringstream stream(text);
  std::vector<std::string> lines;
  for (std::string line; next_line(stream, line);) lines.push_back(line);
  return lines;
}

TEST(Records, LinesOfAnyLengthComeBackWithOrWithoutTheLastEnd) {
  for (const size_t length : {1, 1022, 1023, 1024, 2046, 2047, 5000}) {
    const std::string line(length, '\0');
    for (const char* end : {"", "\n"})
      EXPECT_THAT(lines_in(concat(line, "\n\n", line, end)), testing::ElementsAre(line, "", line));
  }
}

TEST(Records, AHugeLineIsCutAndDeepNestingIsLeftOut) {
  EXPECT_THAT(lines_in(std::string(17 << 20, 'x') + "\nnext"),
              testing::ElementsAre(testing::SizeIs(testing::Lt(17 << 20)), "next"));
  const Json record = parse_record(
      concat(R"({"event":"end","x":)", std::string(100'000, '['), std::string(100'000, ']'), '}'));
  EXPECT_EQ(text_in(Json::parse(json_text(record)), "event"), "end");
}

}  // namespace
}  // namespace braid::test
