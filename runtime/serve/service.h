#pragma once

#include <random>

#include "runtime/http/server.h"
#include "runtime/serve/intake.h"
#include "runtime/serve/requests.h"
#include "runtime/serve/tasks.h"

namespace braid {

// The routes of `braid serve`, and the batcher behind them. Requests are answered on the server's
// thread, which never waits for the model or the tokenizer.
class ModelService {
 public:
  // `model` must outlive it.
  ModelService(std::string name, const CurrentModel& model, const BatchLimits& limits,
               at::Device device);

  static HttpOptions http_options();

  // The server must end first.
  void add_routes(HttpServer& server);

 private:
  enum class Route : uint8_t { completions, chat, saliency };

  // A request, bound to the weights that it came to.
  struct Arrival {
    Route route;
    std::shared_ptr<ServedModel> model;
    uint64_t key;  // random: for its id, and its samples if it has no seed
    Wake wake;
  };

  Reply about_model(const std::function<Json(const ServedModel&)>& describe) const;
  PendingReply receive(Route route, std::string body, const Wake& wake);
  PendingReply or_refusal(const std::function<PendingReply()>& begin) const;
  PendingReply submit(const Arrival& arrival, Fields fields);
  PendingReply submit_completions(const Arrival& arrival, const CompletionRequest& request);
  PendingReply submit_saliencies(const Arrival& arrival, std::vector<TokenIds> prompts);

  std::string name_;
  const CurrentModel& model_;
  size_t capacity_;
  std::mt19937_64 random_{std::random_device()()};
  TaskBatcher batcher_;
  Intake intake_;  // last, since it submits to the batcher
};

}  // namespace braid
