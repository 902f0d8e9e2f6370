#pragma once

#include <random>

#include "runtime/http/server.h"
#include "runtime/serve/input_processor.h"
#include "runtime/serve/requests.h"
#include "runtime/serve/scheduler.h"

namespace braid {

// The OpenAI-compatible API of `braid serve`, and the batcher behind it. Handlers run on the
// server's thread, which never waits for the model or the tokenizer.
class ModelService {
 public:
  // `model` must outlive it.
  ModelService(std::string name, const ModelManager& model, const BatchLimits& limits,
               at::Device device);

  static HttpOptions http_options();

  // Destroy the server before this service.
  void add_routes(HttpServer& server);

 private:
  enum class Route : uint8_t { completions, chat, saliency };

  // A request, bound to the weights that were current when it arrived.
  struct RequestContext {
    Route route;
    std::shared_ptr<ServedModel> model;
    uint64_t key;  // random: for its id, and its samples if it has no seed
    Waker wake;
  };

  AsyncReply receive(Route route, std::string body, const Waker& wake);
  AsyncReply catch_errors(const std::function<AsyncReply()>& begin) const;
  AsyncReply submit(const RequestContext& context, RequestFields fields);
  AsyncReply submit_completions(const RequestContext& context, const CompletionRequest& request);
  AsyncReply submit_saliencies(const RequestContext& context, std::vector<TokenIds> prompts);

  std::string name_;
  const ModelManager& model_;
  size_t capacity_;
  std::mt19937_64 random_{std::random_device()()};
  TaskBatcher batcher_;
  InputProcessor input_processor_;  // last, since it submits to the batcher
};

}  // namespace braid
