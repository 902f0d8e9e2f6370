#include "runtime/inference/decoder.h"

#include <ATen/ops/cat.h>

#include "runtime/inference/prefix_cache.h"
#include "runtime/model/families/family_spec.h"
#include "tests/kernels/kernel_test.h"

namespace braid::test {
namespace {

using Text = std::vector<int64_t>;

std::unique_ptr<Decoder> random_decoder(Family family, at::Device device, at::ScalarType dtype) {
  ModelConfig model{.family = family, .layers = 2, .hidden = 256, .heads = 4, .vocab = 301};
  if (family->has_key("kv_heads")) model.kv_heads = 2;
  if (family->has_key("linear_layers")) {
    model.linear_layers = {0};
    model.linear_key_heads = 1;
    model.linear_value_heads = 2;
    model.linear_key_dim = model.linear_value_dim = 16;
  }
  if (family->is_moe()) {
    model.experts = model.experts_per_token = 2;  // so that rounding reroutes nothing
    model.ffn = 32;
  }
  if (family->defaults.sliding_window > 0) model.sliding_window = 20;
  auto decoder = std::make_unique<Decoder>(Architecture(model, 96), device, dtype);
  uint64_t seed = 0;
  for (const Parameter& parameter : decoder->weights().parameters()) {
    const at::Tensor values = noise(parameter.weight().sizes(), ++seed).mul_(0.05);
    parameter.weight().copy_(values.add_(values.dim() == 1 ? 1 : 0).to(at::kBFloat16));
  }
  return decoder;
}

std::vector<Text> texts_of_unequal_length() {
  std::vector<Text> texts{Text(96), Text(5), Text(31)};
  for (Text& text : texts) {
    for (size_t i = 0; i < text.size(); ++i)
      text[i] = static_cast<int64_t>((i * i + text.size()) % 301);
  }
  return texts;
}

// Each text alone and whole, by the layers' own forward and with no cache.
NamedTensors read_alone(Decoder& decoder, const std::vector<Text>& texts) {
  std::vector<at::Tensor> rows;
  for (const Text& text : texts) {
    for (size_t length = 1; length <= text.size(); ++length)
      rows.push_back(decoder.next_logits(decoder.embed(std::span(text).first(length)).hidden_states)
                         .detach()
                         .unsqueeze(0));
  }
  return {{"logits", at::cat(rows).cpu()}};
}

// In chunks of changing sizes, all together.
NamedTensors read_together(Decoder& decoder, const std::vector<Text>& texts) {
  std::vector<Decoder::TokenChunk> places(texts.size());
  std::vector<std::vector<at::Tensor>> rows(texts.size());
  for (size_t i = 0; i < texts.size(); ++i)
    places[i].cache = decoder.new_kv_cache(std::ssize(texts[i]));
  for (const int64_t size : {2, 1, 70, 1, 1, 21}) {
    std::vector<Decoder::TokenChunk> chunks;
    for (size_t i = 0; i < texts.size(); ++i) {
      Decoder::TokenChunk& chunk = places[i];
      chunk.past += chunk.rows;
      chunk.rows = std::min(size, std::ssize(texts[i]) - chunk.past);
      chunk.tokens = std::span(texts[i]).subspan(chunk.past, chunk.rows);
      if (chunk.rows > 0) chunks.push_back(chunk);
    }
    at::Tensor logits = decoder.extend(chunks).cpu();
    for (size_t i = 0; i < texts.size(); ++i) {
      rows[i].push_back(logits.slice(0, 0, places[i].rows));
      logits = logits.slice(0, places[i].rows);
    }
  }
  return {{"logits", at::cat({at::cat(rows[0]), at::cat(rows[1]), at::cat(rows[2])})}};
}

TEST_P(Kernel, BatchedChunkedDecodingMatchesEachSequenceAlone) {
  if (form() != Form::cpu && form() != Form::gpu) return;  // a decoder takes the fused kernels
  const std::vector<Text> texts = texts_of_unequal_length();
  for (const Family family : {Family("gpt2"), Family("qwen3"), Family("gemma2"), Family("olmo3"),
                              Family("deepseek_v3"), Family("qwen3_5_text")}) {
    const NamedTensors exact_logits =
        read_alone(*random_decoder(family, at::kCPU, at::kFloat), texts);
    const NamedTensors found = read_together(*random_decoder(family, device(), dtype()), texts);
    EXPECT_TRUE(dtype() == at::kFloat
                    ? agree(found, exact_logits)
                    : agree_in_bf16(found,
                                    read_alone(*random_decoder(family, at::kCPU, dtype()), texts),
                                    exact_logits));
  }
}

TEST(Decoder, CachesOnlyTheLatentOrAStateOfFixedSize) {
  EXPECT_EQ(random_decoder(Family("deepseek_v3"), at::kCPU, at::kFloat)->new_kv_cache(9).kv.sizes(),
            (Shape{2, 9, 4 * 64 + 32}));
  EXPECT_EQ(
      random_decoder(Family("qwen3_5_text"), at::kCPU, at::kFloat)->new_kv_cache(9).kv.sizes(),
      (Shape{1, 9, int64_t{2} * 2 * 64}));
}

// As the server repeats a batch that has failed, and as a chat's history may change.
TEST(Decoder, ARecurrentPassCanBeRepeatedAndAChangedPrefixIsComputedAgain) {
  const auto decoder = random_decoder(Family("qwen3_5_text"), at::kCPU, at::kFloat);
  Text text = texts_of_unequal_length().back();
  const auto afresh = [&] { return decoder->extend({{decoder->new_kv_cache(96), 0, text, 1}})[0]; };
  const SequenceCache cache = decoder->new_kv_cache(96);
  decoder->extend({{cache, 0, std::span(text).first(20), 0}});
  decoder->extend({{cache, 20, std::span(text).subspan(20, 4), 0}});
  EXPECT_TRUE(agree(decoder->extend({{cache, 20, std::span(text).subspan(20), 1}})[0], afresh()));

  PrefixCache prefixes(*decoder);
  for (const size_t changed : {30, 30, 3, 29}) {
    text.push_back(7);
    ++text[changed];
    EXPECT_TRUE(agree(prefixes.logits_after(text), afresh()));
    text.push_back(9);
    EXPECT_TRUE(agree(prefixes.logits_after(text), afresh()));
  }
}

}  // namespace
}  // namespace braid::test
