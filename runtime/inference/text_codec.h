#pragma once

#include <memory>

#include "runtime/hugging_face/helper.h"
#include "runtime/inference/text_stream.h"
#include "runtime/sources/saved_model.h"

namespace braid {

// Between a model's tokens and text. Hugging Face's tokenizers and Jinja encode, in a helper
// process that is started again after it has died. Decoding needs only the TokenTable, and a
// byte-level model needs no helper for plain text.
class TextCodec {
 public:
  struct Model {
    Tokenizer tokenizer;
    int64_t vocab;
    std::optional<int64_t> end_of_text;  // serves if the tokenizer names none

    static Model of(const SavedModel& saved, TensorReader& reader);

    // Whether a token is a byte, and the tokenizer has added none.
    bool is_of_bytes() const;
    bool operator==(const Model& other) const;
  };

  enum class Form : uint8_t { text, ids };

  // Where text cannot be had, it spells ids.
  explicit TextCodec(Model model, Form wanted = Form::text);

  // Any thread may call these.

  const Model& model() const { return model_; }
  const TokenTable& table() const { return table_; }
  bool is_bytes() const { return is_bytes_; }

  // Set if text was wanted, and cannot be had.
  const std::optional<std::string>& why_no_text() const { return why_no_text_; }

  // What stands for an empty prompt: the start of a line or of a document, if the model has one.
  const TokenIds& start_tokens() const { return start_tokens_; }

  // The tokens with which the model ends a text or an answer.
  const Stops& eos_stops() const { return eos_stops_; }

  // How many tokens, from the first, may be drawn.
  int64_t sampled_vocab() const;

  // Throws InputError unless it takes text.
  void require_text() const;

  // One thread at a time calls the rest, which wait for the helper; but any may encode bytes. They
  // throw InputError for bad input, and std::runtime_error if the helper has died. Those that
  // encode may give nothing for a text that has more than `limit` tokens.

  // With the special tokens that the tokenizer adds.
  std::optional<TokenIds> encode(const std::string& text, int64_t limit);

  // OpenAI's messages and tools, by the chat template with those variables, up to where the answer
  // begins.
  std::optional<TokenIds> encode_chat(const Json& messages, int64_t limit, const Json& tools = {},
                                      const Json& variables = {});

  // Throws InputError unless there is a chat template.
  void require_chat();

 private:
  TokenTable table_for(Form wanted);
  Json call_helper(const Json& request);
  std::optional<TokenIds> tokens_in(const Json& reply) const;
  TokenIds within_vocabulary(TokenIds tokens) const;

  Model model_;
  bool is_bytes_;
  TokenIds start_tokens_;
  Stops eos_stops_;
  std::unique_ptr<HelperProcess> helper_;
  std::optional<std::string> why_no_text_;
  TokenTable table_;  // last, since the rest make it
};

}  // namespace braid
