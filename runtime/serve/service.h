#pragma once

#include <random>

#include "runtime/http/server.h"
#include "runtime/serve/tasks.h"

namespace braid {

// The routes of `braid serve`, and the batcher behind them. Requests are read and answered on the
// server's thread, which never waits for the model.
class ModelService {
 public:
  // `model` must outlive it.
  ModelService(std::string name, const CurrentModel& model, const BatchLimits& limits,
               at::Device device);

  static HttpOptions http_options();

  // The server must end first.
  void add_routes(HttpServer& server);

 private:
  using ModelPointer = std::shared_ptr<ServedModel>;
  using Describe = std::function<Json(const std::vector<TaskResult>&)>;

  // What a request's body comes to.
  struct Plan {
    std::vector<PromptTask> tasks;
    std::string object;  // the reply's kind
    Describe describe;
  };
  using Planner = Plan (ModelService::*)(const std::string& body, const ModelPointer& model);

  Plan plan_completions(const std::string& body, const ModelPointer& model);
  Plan plan_saliencies(const std::string& body, const ModelPointer& model);
  PendingReply begin(Planner planner, const std::string& body, const Wake& wake);
  Reply about_model(const std::function<Json(const ServedModel&)>& describe) const;

  std::string name_;
  const CurrentModel& model_;
  size_t capacity_;
  std::mt19937_64 random_{std::random_device()()};  // for ids, and for requests without a seed
  TaskBatcher batcher_;
};

}  // namespace braid
