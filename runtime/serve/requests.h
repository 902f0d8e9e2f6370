#pragma once

#include "runtime/serve/generation.h"
#include "runtime/serve/request_fields.h"
#include "runtime/serve/served_model.h"

// Request bodies of the OpenAI-compatible API, validated against the model that will serve them.
namespace braid {

struct CompletionRequest {
  std::vector<TokenIds> prompts;
  size_t samples = 1;  // per prompt: OpenAI's `n`
  CompletionOptions options;
  std::optional<uint64_t> seed;
  bool streams = false;
  bool streams_usage = false;
};

// These throw BadRequest, and encode text with the model's codec, which may wait and may fail.
CompletionRequest read_completion_request(RequestFields& fields, const ServedModel& model,
                                          size_t max_prompts);
CompletionRequest read_chat_request(RequestFields& fields, const ServedModel& model,
                                    size_t max_prompts);
std::vector<TokenIds> read_saliency_request(RequestFields& fields, const ServedModel& model,
                                            size_t max_prompts);

}  // namespace braid
