#include "runtime/serve/service.h"

#include "runtime/serve/replies.h"
#include "runtime/serve/requests.h"

namespace braid {
namespace {

// Enough for products at full speed. More would hold up the texts that are being drawn, and a
// scored token takes a row of logits.
constexpr int64_t kCpuPromptTokens = 256;
constexpr int64_t kGpuPromptTokens = 2048;

// The results of one request's prompts. Its end takes back those that have not come.
class Awaited {
 public:
  Awaited(TaskBatcher& batcher, std::vector<PromptTask> tasks, const Wake& wake)
      : futures_(batcher.submit(std::move(tasks), {leaving_.get_token(), wake})) {}
  Awaited(const Awaited&) = delete;
  ~Awaited() { leaving_.request_stop(); }

  // Null until all have come. Throws a task's error.
  const std::vector<TaskResult>* results() {
    while (results_.size() < futures_.size()) {
      std::future<TaskResult>& next = futures_[results_.size()];
      if (next.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return nullptr;
      results_.push_back(next.get());
    }
    return &results_;
  }

 private:
  std::stop_source leaving_;
  std::vector<std::future<TaskResult>> futures_;
  std::vector<TaskResult> results_;
};

PendingReply at_once(Reply reply) {
  return [ready = std::move(reply)] { return std::optional(ready); };
}

Reply no_model_yet() { return error_reply(503, "the run has no checkpoint yet"); }

}  // namespace

ModelService::ModelService(std::string name, const CurrentModel& model, const BatchLimits& limits,
                           at::Device device)
    : name_(std::move(name)),
      model_(model),
      capacity_(limits.capacity()),
      batcher_(limits, [device](const std::vector<TaskBatcher::Call*>& batch) {
        advance_tasks(batch, device.is_cuda() ? kGpuPromptTokens : kCpuPromptTokens);
      }) {}

HttpOptions ModelService::http_options() {
  // A client may open thousands of connections before it sends on any.
  return {.most_connections = 4096, .refusal = [](int status, const std::string& reason) {
            return error_reply(status, reason);
          }};
}

void ModelService::add_routes(HttpServer& server) {
  server.add_query("/health", [this] {
    return about_model([this](const ServedModel& model) -> Json {
      return {{"status", "ok"}, {"step", step_json(model)}, {"prompts", batcher_.size()}};
    });
  });
  server.add_query("/v1/models", [this] {
    return about_model([this](const ServedModel& model) { return models_json(name_, model); });
  });
  server.add_work("/v1/completions",
                  std::bind_front(&ModelService::begin, this, &ModelService::plan_completions));
  server.add_work("/v1/saliency",
                  std::bind_front(&ModelService::begin, this, &ModelService::plan_saliencies));
}

Reply ModelService::about_model(const std::function<Json(const ServedModel&)>& describe) const {
  const ModelPointer model = model_.get();
  return model ? Reply::json(describe(*model)) : no_model_yet();
}

ModelService::Plan ModelService::plan_completions(const std::string& body,
                                                  const ModelPointer& model) {
  CompletionRequest request = read_completion_request(body, *model, capacity_);
  const auto options = std::make_shared<const CompletionOptions>(std::move(request.options));
  Plan plan{
      .object = "text_completion",
      .describe = [options, speller = model->speller](const std::vector<TaskResult>& results) {
        return completions_json(results, *options, speller);
      }};
  plan.tasks.reserve(request.prompts.size());
  for (TokenIds& prompt : request.prompts) {
    const uint64_t seed = request.seed.value_or(random_());
    plan.tasks.push_back(
        {model, Generation(model->decoder, model->speller, std::move(prompt), options, seed)});
  }
  return plan;
}

ModelService::Plan ModelService::plan_saliencies(const std::string& body,
                                                 const ModelPointer& model) {
  std::vector<TokenIds> prompts = read_saliency_request(body, *model, capacity_);
  Plan plan{.object = "saliency",
            .describe = [speller = model->speller](const std::vector<TaskResult>& results) {
              return saliencies_json(results, speller);
            }};
  plan.tasks.reserve(prompts.size());
  for (TokenIds& prompt : prompts) plan.tasks.push_back({model, std::move(prompt)});
  return plan;
}

PendingReply ModelService::begin(Planner planner, const std::string& body, const Wake& wake) {
  const ModelPointer model = model_.get();
  if (!model) return at_once(no_model_yet());
  try {
    Plan plan = (this->*planner)(body, model);
    return
        [awaited = std::make_shared<Awaited>(batcher_, std::move(plan.tasks), wake),
         heading = heading_json(concat("cmpl-", std::hex, random_()), plan.object, name_, *model),
         describe = std::move(plan.describe)]() -> std::optional<Reply> {
          const std::vector<TaskResult>* const results = awaited->results();
          if (results == nullptr) return {};
          Json reply = heading;
          Json rest = describe(*results);
          for (auto& [key, value] : rest.items()) reply[key] = std::move(value);
          return Reply::json(reply);
        };
  } catch (const BadRequest& error) {
    return at_once(error_reply(400, error.what(), error.field, error.code));
  } catch (const QueueFull&) {
    return at_once(error_reply(429,
                               concat("the queue is full: this server holds ", capacity_,
                                      " prompts at once. Try again shortly"),
                               "", "queue_full"));
  }
}

}  // namespace braid
