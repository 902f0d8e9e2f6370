#include "runtime/serve/service.h"

#include "runtime/serve/awaited.h"
#include "runtime/serve/replies.h"
#include "utils/hash.h"

namespace braid {
namespace {

// Enough for products at full speed. More would hold up the texts that are being drawn, and a
// scored token takes a row of logits.
constexpr int64_t kCpuPromptTokens = 256;
constexpr int64_t kGpuPromptTokens = 2048;

constexpr size_t kLargestQuickBody = 64 << 10;  // that the server's own thread parses

PendingReply at_once(Reply reply) {
  return [ready = std::move(reply)] { return std::optional(ready); };
}

Reply no_model_yet() { return error_reply(503, "the run has no checkpoint yet"); }

// With a seed, a prompt's first sample is the one that it would have alone.
uint64_t seed_of_choice(const CompletionRequest& request, uint64_t key, size_t index) {
  if (!request.seed) return random_bits(key, index);
  const size_t sample = index % request.samples;
  return sample == 0 ? *request.seed : random_bits(named_key(*request.seed, "sample"), sample);
}

}  // namespace

ModelService::ModelService(std::string name, const CurrentModel& model, const BatchLimits& limits,
                           at::Device device)
    : name_(std::move(name)),
      model_(model),
      capacity_(limits.capacity()),
      batcher_(limits,
               [device](const std::vector<TaskBatcher::Call*>& batch) {
                 advance_tasks(batch, device.is_cuda() ? kGpuPromptTokens : kCpuPromptTokens);
               }),
      intake_(capacity_) {}

HttpOptions ModelService::http_options() {
  // A client may open thousands of connections before it sends on any.
  return {.most_connections = 4096, .refusal = [](int status, const std::string& reason) {
            return error_reply(status, reason);
          }};
}

void ModelService::add_routes(HttpServer& server) {
  server.add_query("/health", [this] {
    return about_model([this](const ServedModel& model) -> Json {
      const size_t unread = intake_.size();
      return {{"status", "ok"}, {"step", step_json(model)}, {"prompts", unread + batcher_.size()}};
    });
  });
  server.add_query("/v1/models", [this] {
    return about_model([this](const ServedModel& model) { return models_json(name_, model); });
  });
  for (const auto& [path, route] :
       {std::pair("/v1/completions", Route::completions),
        std::pair("/v1/chat/completions", Route::chat), std::pair("/v1/saliency", Route::saliency)})
    server.add_work(path, std::bind_front(&ModelService::receive, this, route));
}

Reply ModelService::about_model(const std::function<Json(const ServedModel&)>& describe) const {
  const std::shared_ptr<ServedModel> model = model_.get();
  return model ? Reply::json(describe(*model)) : no_model_yet();
}

PendingReply ModelService::receive(Route route, std::string body, const Wake& wake) {
  const Arrival arrival{route, model_.get(), random_(), wake};
  if (!arrival.model) return at_once(no_model_yet());
  return or_refusal([&] {
    const size_t bytes = body.size();
    if (bytes <= kLargestQuickBody && route != Route::chat) {
      Fields fields(body);
      if (arrival.model->codec->is_bytes() || !fields.has_text("prompt"))
        return submit(arrival, std::move(fields));
    }
    auto begin = [this, arrival, text = std::move(body)] {
      return or_refusal([&] { return submit(arrival, Fields(text)); });
    };
    return intake_.add(bytes, std::move(begin), wake);
  });
}

PendingReply ModelService::or_refusal(const std::function<PendingReply()>& begin) const {
  try {
    return begin();
  } catch (const BadRequest& error) {
    return at_once(error_reply(400, error.what(), error.field, error.code));
  } catch (const QueueFull&) {
    return at_once(error_reply(429,
                               concat("the queue is full: this server holds ", capacity_,
                                      " prompts at once. Try again shortly"),
                               "", "queue_full"));
  } catch (const std::exception& error) {
    return at_once(error_reply(500, error.what()));
  }
}

PendingReply ModelService::submit(const Arrival& arrival, Fields fields) {
  if (arrival.route == Route::saliency)
    return submit_saliencies(arrival, read_saliency_request(fields, *arrival.model, capacity_));
  const auto read = arrival.route == Route::chat ? read_chat_request : read_completion_request;
  return submit_completions(arrival, read(fields, *arrival.model, capacity_));
}

PendingReply ModelService::submit_completions(const Arrival& arrival,
                                              const CompletionRequest& request) {
  const ServedModel& model = *arrival.model;
  const auto options = std::make_shared<const CompletionOptions>(request.options);
  std::vector<PromptTask> tasks;
  tasks.reserve(request.prompts.size() * request.samples);
  for (size_t index = 0; index < request.prompts.size() * request.samples; ++index) {
    tasks.push_back({arrival.model, Generation(model.decoder, *model.codec,
                                               request.prompts[index / request.samples], options,
                                               seed_of_choice(request, arrival.key, index))});
  }
  CompletionWriter writer(request, arrival.key, name_, model);
  if (request.streams)
    return stream_completions(batcher_, std::move(tasks), arrival.wake, std::move(writer));
  return await_results(batcher_, std::move(tasks), arrival.wake,
                       std::bind_front(&CompletionWriter::whole, std::move(writer)));
}

PendingReply ModelService::submit_saliencies(const Arrival& arrival,
                                             std::vector<TokenIds> prompts) {
  std::vector<PromptTask> tasks;
  tasks.reserve(prompts.size());
  for (TokenIds& prompt : prompts) tasks.push_back({arrival.model, std::move(prompt)});
  return await_results(batcher_, std::move(tasks), arrival.wake,
                       [heading = heading_json(arrival.key, "saliency", name_, *arrival.model),
                        codec = arrival.model->codec](const std::vector<TaskResult>& results) {
                         return saliencies_json(heading, results, codec->table());
                       });
}

}  // namespace braid
