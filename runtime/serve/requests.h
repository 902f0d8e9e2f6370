#pragma once

#include "runtime/serve/generation.h"
#include "runtime/serve/served_model.h"

// The bodies of requests, checked against the model that will answer them.
namespace braid {

// The caller's mistake. `field` and `code` are OpenAI's "param" and "code", and may be empty.
class BadRequest : public std::runtime_error {
 public:
  BadRequest(std::string its_field, const std::string& message, std::string its_code = "")
      : std::runtime_error(message), field(std::move(its_field)), code(std::move(its_code)) {}

  std::string field;
  std::string code;
};

struct CompletionRequest {
  std::vector<TokenIds> prompts;
  CompletionOptions options;
  std::optional<uint64_t> seed;
};

// Both throw BadRequest.
CompletionRequest read_completion_request(const std::string& body, const ServedModel& model,
                                          size_t most_prompts);
std::vector<TokenIds> read_saliency_request(const std::string& body, const ServedModel& model,
                                            size_t most_prompts);

}  // namespace braid
