#include "tests/runtime/data/data_files.h"

namespace braid::test {
namespace {

Corpus opened(const std::string& entry, VocabInfo rules = kAnyToken) {
  return {{entry}, "data.train", rules};
}

Tokens starts_of(const Corpus& corpus) { return corpus.document_starts({0, corpus.size()}); }

template <class... Parts>
void expect_refused(const std::string& entry, const Parts&... parts) {
  EXPECT_THAT([&] { starts_of(opened(entry)); }, fails_saying("data.train: ", parts...));
}

TEST_F(Data, MegatronsOwnPairsAreRead) {
  const std::string folder = BRAID_SOURCE_DIR "/tests/fixtures/megatron/";
  for (const char* name : {"narrow", "narrow.bin", "narrow.idx", "narro?", "n*"}) {
    const Corpus narrow = opened(folder + name);
    EXPECT_EQ(all_of(narrow), (Tokens{1, 2, 3, 4, 0, 32768, 65535, 0, 5, 6, 7, 8, 9, 0, 10, 0}));
    EXPECT_EQ(starts_of(narrow), (Tokens{0, 5, 8, 14}));
  }
  const Corpus sentences = opened(folder + "sentences");
  EXPECT_EQ(all_of(sentences), (Tokens{65536, 128255, 3, 4, 0, 5, 6, 7, 0, 8, 9, 10, 11, 0}));
  EXPECT_EQ(starts_of(sentences), (Tokens{0, 5, 9}));
  EXPECT_EQ(sentences.document_starts({1, 9}), Tokens{5});
  EXPECT_EQ(sentences.split_point(0.25), 5) << "1.5 of 6 sequences rounds to the even 2";
  EXPECT_EQ(starts_of(opened(folder + "*.bin")), (Tokens{0, 5, 8, 14, 16, 21, 25}));
}

TEST_F(Data, EveryIntegerTypeKeepsItsIds) {
  EXPECT_EQ(all_of(opened(pair<uint8_t>("a", {{255, 1}}, 1))), (Tokens{255, 1}));
  EXPECT_EQ(all_of(opened(pair<int8_t>("b", {{127, 1}}, 2))), (Tokens{127, 1}));
  EXPECT_EQ(all_of(opened(pair<int16_t>("c", {{32767, 1}}, 3))), (Tokens{32767, 1}));
  EXPECT_EQ(all_of(opened(pair<int64_t>("d", {{128255, 1}}, 5))), (Tokens{128255, 1}));
  EXPECT_EQ(all_of(opened(path("?"))), (Tokens{255, 1, 127, 1, 32767, 1, 128255, 1}));
  expect_refused(pair<int16_t>("wrapped", {{40000}}, 3), "token -25536", "too narrow");
  expect_refused(pair<float>("floats", {{1}}, 7), "floats.idx", "type code 7");
}

TEST_F(Data, IndexesWithModesOrWithoutDocumentsAreRead) {
  const std::string prefix = pair("a", counting_documents({2, 0, 3, 1}));
  const std::string whole = index({2, 0, 3, 1});
  file("a.idx", whole + std::string(4, '\0'));
  EXPECT_EQ(starts_of(opened(prefix)), (Tokens{0, 2, 5}));
  file("a.idx", whole.substr(0, 34 + 4 * 12 + 8));
  overwrite("a.idx", 26, bytes_as<int64_t>({1}));
  EXPECT_EQ(starts_of(opened(prefix)), (Tokens{0, 2, 5}));
}

TEST_F(Data, ShardsAreKnownByTheirHeadersAndCutAtTheirTokens) {
  const Tokens gpt2{50256, 7, 65535, 50256, 9};
  const Tokens llama{128000, 65536, 7, 128000, 128255};
  EXPECT_EQ(all_of(opened(shard<uint16_t>("gpt2.txt", gpt2))), gpt2);
  EXPECT_EQ(all_of(opened(shard<uint32_t>("llama.bin", llama))), llama);
  EXPECT_EQ(starts_of(opened(path("gpt2.txt"))), (Tokens{0, 1, 4}));
  EXPECT_EQ(starts_of(opened(path("gpt2.txt"), {65536, 7})), (Tokens{0, 2}));
  EXPECT_EQ(starts_of(opened(path("llama"), {128256, 128001})), (Tokens{0, 3}));
  std::filesystem::resize_file(path("llama.bin"), 1024 + 4 * 4);
  expect_refused(path("llama.bin"), "llama.bin", "1,040 bytes", "1,044", "cut short");
}

TEST_F(Data, AGlobIsOneStreamInTheOrderOfItsNames) {
  file("c.txt", "\xff\n\r");
  file("a.txt", "ab");
  file("b.txt", "");
  std::filesystem::create_directory(path("d.txt"));
  const Corpus corpus = opened(path("*.txt"));
  EXPECT_EQ(all_of(corpus), (Tokens{'a', 'b', 255, '\n', '\r'}));
  EXPECT_EQ(starts_of(corpus), (Tokens{0, 2}));
  EXPECT_EQ(opened(path("{a,b}.txt")).size(), 2);
  expect_refused(path("{a,typo}.{txt}"), "no file matches", "typo.txt");
  EXPECT_EQ(opened(file("[a].txt", "literal")).size(), 7);
  Tokens tokens(4);
  EXPECT_THROW(corpus.read(2, tokens), std::invalid_argument);
  pair("e", {{1}});
  expect_refused(path("*"), "matches text", "a Megatron pair", "Narrow the glob");
  expect_refused(path("*.text"), "no file matches");
  expect_refused(path("d.txt"), "is a folder");
}

TEST_F(Data, TwoStarsMatchAnyNumberOfFolders) {
  std::filesystem::create_directories(path("a/b/c"));
  for (const char* name : {"a/1.txt", "a/b/2.txt", "a/b/c/3.txt", "a/b/c/4.md"})
    file(name, name + 2);
  EXPECT_EQ(opened(path("a/**/*.txt")).files().size(), 3);
  EXPECT_EQ(opened(path("**/c/**")).files().size(), 2);
  EXPECT_EQ(opened(path("a/**.txt")).files().size(), 1);
  std::filesystem::create_directory_symlink("..", path("a/b/c/up"));
  EXPECT_EQ(opened(path("a/**/*.txt")).files().size(), 3);
}

TEST_F(Data, OffsetsPastFourGibibytesAreRight) {
  const Tokens lengths{(1 << 29) - 1, 3, INT32_MAX, INT32_MAX, 2};  // 2^31 bytes is in the second
  const int64_t last = std::accumulate(lengths.begin(), lengths.end(), int64_t{0}) - 2;
  file("far.idx", index(lengths));
  file("far.bin", "");
  overwrite("far.bin", 4 * lengths[0], bytes_as<int32_t>({65536, 70000, 5}));
  overwrite("far.bin", 4 * last, bytes_as<int32_t>({128255, 6}));
  const Corpus corpus = opened(path("far"));
  const Samples samples(corpus, {lengths[0], corpus.size()},
                        {.sequence_length = 4, .isolates_documents = true});
  const SampleOrder order{{{&samples}}, {{1}}};
  EXPECT_EQ(sample_at(order, 0).tokens, (Tokens{65536, 70000, 5, 0}));
  EXPECT_EQ(sample_at(order, 0).starts, (Tokens{0, 3}));
  EXPECT_EQ(corpus.next_document_start(int64_t{1} << 32), last);
  Tokens tokens(2);
  corpus.read(last, tokens);
  EXPECT_EQ(tokens, (Tokens{128255, 6}));

  constexpr int64_t kFar = (int64_t{1} << 32) + 5;
  file("text", "");
  overwrite("text", 0, std::string(4096, '.'));
  overwrite("text", kFar, "a\xf0");
  opened(path("text")).read(kFar, tokens);
  EXPECT_EQ(tokens, (Tokens{'a', 0xf0}));
  EXPECT_THAT([&] { opened(path("text"), {128}); }, fails_saying("token 240 at offset 4294967302"));
}

TEST_F(Data, ABadTokenIsNamedWithItsFileAndOffset) {
  file("a.txt", "plain");
  file("bad.txt", "caf\xc3\xa9");
  EXPECT_THAT([&] { opened(path("*.txt"), {128}); },
              fails_saying("bad.txt", "token 195 at offset 3", "model.vocab=256"));
  EXPECT_THAT([&] { opened(pair("ids", {{1, 2}, {3, 65536}}), {65536}); },
              fails_saying("ids.bin", "token 65536 at offset 3", "Raise model.vocab"));
}

TEST_F(Data, APairThatIsCutShortOrMismatchedIsRefused) {
  const auto fresh = [&] { return pair("p", counting_documents({3, 4, 5})); };
  const std::string prefix = fresh();
  for (const size_t size : {size_t{0}, size_t{20}, size_t{40}, index({3, 4, 5}).size() - 1}) {
    std::filesystem::resize_file(fresh() + ".idx", size);
    expect_refused(prefix, "p.idx' is damaged", "Copy or prepare");
  }
  std::filesystem::resize_file(fresh() + ".bin", 44);
  expect_refused(prefix, "p.bin' has 44 bytes", "calls for 48", "cut short");
  std::filesystem::resize_file(fresh() + ".bin", 52);
  expect_refused(prefix, "p.bin' has 52 bytes", "another index");
  std::filesystem::remove(fresh() + ".bin");
  expect_refused(prefix + ".bin", "p.bin', are missing");
  std::filesystem::remove(fresh() + ".idx");
  expect_refused(prefix, "p.idx' is missing");
  fresh();
  file("p.mask", "short");
  expect_refused(prefix, "p.mask' has 5 bytes", "calls for 12");
  std::filesystem::remove(path("p.mask"));
  const auto metadata = [&](int tokens) {
    file("p.meta.json",
         concat(R"({"format": "braid-data", "version": 1, "documents": 3, "mask": true,
        "least_vocab": 9, "tokenizer": {"name": "t", "digest": "0", "size": 9}, "tokens": )",
                tokens, '}'));
  };
  metadata(12);
  expect_refused(prefix, "p.mask' is missing");
  metadata(13);
  expect_refused(prefix, "p.meta.json' belongs to another pair");
}

TEST_F(Data, NoDamageToAnIndexLeadsOutsideItsFiles) {
  const std::string folder = BRAID_SOURCE_DIR "/tests/fixtures/megatron/";
  int refused = 0;
  for (const std::string name : {"narrow", "sentences"}) {
    file("p.bin", read_file(folder + name + ".bin", "fixture"));
    const std::string whole = read_file(folder + name + ".idx", "fixture");
    for (size_t bit = 0; bit < 8 * whole.size(); bit += 3) {
      std::string damaged = whole;
      damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
      try {
        const Corpus corpus = opened(file("p.idx", damaged));
        const Tokens starts = starts_of(corpus);
        EXPECT_TRUE(std::ranges::is_sorted(starts) && starts.back() < corpus.size()) << bit;
        EXPECT_EQ(all_of(corpus), all_of(opened(folder + name))) << bit;
      } catch (const InputError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 500);
}

TEST_F(Data, WhatMustBeTokenizedFirstIsNotTakenForText) {
  expect_refused(file("a.gz", "\x1f\x8b\x08\x01"), "gzipped", "model.tokenizer");
  expect_refused(file("b", "PAR1....PAR1"), "Parquet");
  expect_refused(file("c.jsonl", "{}"), "is JSON");
  expect_refused(file("c.json", "{\"text\": \"a\"}\r\n{}\r\n"), "is JSON");
  expect_refused(file("c.npy", "\x93NUMPY"), "NumPy");
  expect_refused(file("d.JSON", "[\n]\n"), "is JSON");
  expect_refused(file("e.txt",
                      "\xff\xfe"
                      "a"),
                 "UTF-16");
  EXPECT_EQ(opened(file("f", "PAR1 is a word")).size(), 14);
  EXPECT_EQ(opened(file("g", '\0' + std::string(300, 'a'))).size(), 301) << "a stray character";
  EXPECT_EQ(opened(file("d.bin", "plain\ttext\n")).size(), 11);
}

}  // namespace
}  // namespace braid::test
