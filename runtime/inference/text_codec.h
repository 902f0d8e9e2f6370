#pragma once

#include <memory>

#include "runtime/hugging_face/helper.h"
#include "runtime/inference/text_stream.h"
#include "runtime/sources/saved_model.h"

namespace braid {

// The tokenizer for inference. Encoding and chat templates run in a Python helper process (Hugging
// Face's tokenizers, Jinja), restarted if it dies. Decoding needs only the TokenTable, and a
// byte-level model needs no helper for plain text.
class TextCodec {
 public:
  struct Model {
    Tokenizer tokenizer;
    int64_t vocab;
    std::optional<int64_t> end_of_text;  // used if the tokenizer names no EOS

    static Model of(const SavedModel& saved, TensorReader& reader);

    // Whether each token is one byte, with no added tokens.
    bool is_of_bytes() const;
    bool operator==(const Model& other) const;
  };

  enum class Form : uint8_t { text, ids };

  // If text is unavailable, tokens decode to their ids.
  explicit TextCodec(Model model, Form wanted = Form::text);

  // Any thread may call these.

  const Model& model() const { return model_; }
  const TokenTable& table() const { return table_; }
  bool is_bytes() const { return is_bytes_; }

  // Set if text was wanted but is unavailable.
  const std::optional<std::string>& why_no_text() const { return why_no_text_; }

  // Replaces an empty prompt: a newline for a byte-level model, or else BOS, if any.
  const TokenIds& start_tokens() const { return start_tokens_; }

  const Stops& eos_stops() const { return eos_stops_; }

  // Only token ids below this may be sampled.
  int64_t sampled_vocab() const;

  // Throws InputError unless it takes text.
  void require_text() const;

  // The rest block on the helper, and are for one thread at a time (byte-level encode() excepted).
  // They throw InputError for bad input, and std::runtime_error if the helper has died. The
  // encoders may return nothing for a text of more than `limit` tokens.

  // Adds the tokenizer's special tokens.
  std::optional<TokenIds> encode(const std::string& text, int64_t limit);

  // As apply_chat_template with add_generation_prompt, for OpenAI-style messages and tools.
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
  TokenTable table_;  // last, since it is built from the rest
};

}  // namespace braid
