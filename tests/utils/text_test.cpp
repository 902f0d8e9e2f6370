#include "utils/text.h"

#include "tests/support/errors.h"
#include "utils/hash.h"

namespace braid::test {
namespace {

TEST(Text, FormatsNumbersAndDurations) {
  EXPECT_EQ(with_commas(999), "999");
  EXPECT_EQ(with_commas(-123456), "-123,456");
  EXPECT_EQ(counted(1, "rank"), "1 rank");
  EXPECT_EQ(counted(1024, "rank"), "1,024 ranks");
  EXPECT_EQ(duration_text(59.4), "59s");
  EXPECT_EQ(duration_text(187), "3m07s");
  EXPECT_EQ(duration_text(5 * 3600 + 720), "5h12m");
  EXPECT_EQ(duration_text(51 * 3600), "2d03h");
}

TEST(Text, ReadsAWholeNumberAndNothingElse) {
  EXPECT_EQ(parse_int("N", "12", 1, 12), 12);
  for (const char* text : {"", "13", "0", "1x", "1.5", "99999999999"}) {
    EXPECT_THAT([&] { parse_int("N", text, 1, 12); }, fails_saying("N is", "from 1 to 12"));
  }
}

TEST(Text, MeasuresEdits) {
  EXPECT_EQ(edit_distance("kitten", "sitting"), 3U);
  EXPECT_EQ(edit_distance("", "abc"), 3U);
}

TEST(Hash, IsSplitMix64) {
  // The generator's first two outputs from a seed of 0.
  EXPECT_EQ(random_bits(0, 0), 0xe220a8397b1dcdafU);
  EXPECT_EQ(random_bits(0, 1), 0x6e789e6aa1b965f4U);
}

}  // namespace
}  // namespace braid::test
