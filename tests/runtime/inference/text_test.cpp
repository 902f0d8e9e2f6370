#include "runtime/inference/text_codec.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

using testing::ElementsAre;

// As Llama 2's: a special token, words, byte fallback for "\n" and "é", and a spare row.
TokenTable sentencepiece_table() {
  using enum TokenTable::Kind;
  return TokenTable({{hidden, "</s>"},
                     {text, " the", "the"},
                     {text, " end.", "end."},
                     {byte_fallback, "\n", "\n"},
                     {byte_fallback, "\xc3", "\xc3"},
                     {byte_fallback, "\xa9", "\xa9"},
                     {text, "\n", "\n"},
                     {}});
}

// What each token gives, and then the end.
std::vector<std::string> streamed(const TokenTable& table, const TokenIds& tokens,
                                  const Stops& stops = {}) {
  TextStream stream(Detokenizer(table), stops);
  std::vector<std::string> parts;
  for (size_t i = 0; i < tokens.size() && !stream.has_stopped(); ++i)
    parts.push_back(stream.add(tokens[i]));
  parts.push_back(stream.finish());
  return parts;
}

TEST(TextStream, GivesEachCharacterWholeAndAsSoonAsItIs) {
  EXPECT_THAT(streamed(TokenTable::of_bytes(300), {0xc3, 299, 0xa9, 0xff, 'a', 0xe8, 0xaa}),
              ElementsAre("", "", "é", "", "\uFFFDa", "", "", "\uFFFD"));
  EXPECT_THAT(streamed(sentencepiece_table(), {0, 1, 4, 5, 1, 3, 4}),
              ElementsAre("", "the", "", "", "é the", "", "", "\uFFFD\uFFFD"));
}

TEST(TextStream, HoldsBackOnlyWhatMayBeAStop) {
  const TokenTable table = sentencepiece_table();
  EXPECT_THAT(streamed(table, {1, 1, 2, 1}, {.texts = {"d", "he en"}}),
              ElementsAre("t", "he t", "", ""));
  EXPECT_THAT(streamed(table, {2, 1}, {.texts = {"the end"}}), ElementsAre("end.", " ", "the"));
  EXPECT_THAT(streamed(table, {1, 3, 2}, {.texts = {"\n"}}), ElementsAre("the", "", ""));
  EXPECT_THAT(streamed(table, {1, 1, 2, 1}, {.tokens = {{1, 2}}}), ElementsAre("", "the", "", ""));
}

TEST(TokenTable, NamesEachTokenDifferently) {
  const TokenTable table = sentencepiece_table();
  std::vector<std::string> names(8);
  for (int64_t token = 0; token < 8; ++token) names[token] = table.name_of(token);
  EXPECT_THAT(names, ElementsAre("</s>", " the", " end.", "token_id:3", "bytes:\\xc3",
                                 "bytes:\\xa9", "\n", "token_id:7"));
}

TEST(TextCodec, NeedsNoHelperForBytesOrIds) {
  TextCodec bytes({Tokenizer::of_bytes(300), 300});
  EXPECT_EQ(bytes.sampled_vocab(), 256);
  EXPECT_EQ(bytes.encode("é\xff", 9), TokenIds({0xc3, 0xa9, 0xff}));

  EXPECT_THAT(TextCodec({{}, 300, /*end_of_text=*/7}).eos_stops().tokens, ElementsAre(TokenIds{7}));
  EXPECT_TRUE(
      TextCodec({{{{"config.json", R"({"bos_token_id": 300})"}}}, 300}).start_tokens().empty());
  TextCodec ids({{{{"config.json", R"({"bos_token_id": 1, "eos_token_id": [2, 5]})"}}}, 300});
  EXPECT_THAT(ids.start_tokens(), ElementsAre(1));
  EXPECT_THAT(ids.eos_stops().tokens, ElementsAre(TokenIds{2}, TokenIds{5}));
  EXPECT_THAT([&] { ids.encode("words", 9); }, fails_saying("no tokenizer", "token ids"));
}

}  // namespace
}  // namespace braid::test
