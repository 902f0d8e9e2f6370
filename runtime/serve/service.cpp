#include "runtime/serve/service.h"

#include "runtime/serve/async_reply.h"
#include "runtime/serve/replies.h"
#include "utils/hash.h"

namespace braid {
namespace {

// Prefill tokens per step (vLLM's max_num_batched_tokens): enough to saturate the GEMMs. More would
// stall decoding, and each token with logprobs takes a row of logits.
constexpr int64_t kCpuTokenBudget = 256;
constexpr int64_t kGpuTokenBudget = 2048;

constexpr size_t kMaxInlineBodyBytes = 64 << 10;  // parsed on the server's thread

AsyncReply ready_reply(Reply reply) {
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

ModelService::ModelService(std::string name, const ModelManager& model, const BatchLimits& limits,
                           at::Device device)
    : name_(std::move(name)),
      model_(model),
      capacity_(limits.capacity()),
      batcher_(limits,
               [device](const std::vector<TaskBatcher::Call*>& batch) {
                 step_batch(batch, device.is_cuda() ? kGpuTokenBudget : kCpuTokenBudget);
               }),
      input_processor_(capacity_) {}

HttpOptions ModelService::http_options() {
  // A client may open thousands of connections before it sends on any.
  return {.max_connections = 4096, .error = [](int status, const std::string& reason) {
            return error_reply(status, reason);
          }};
}

void ModelService::add_routes(HttpServer& server) {
  const auto add_get = [&](const char* path, auto describe) {
    server.add_get(path, [this, describe] {
      const std::shared_ptr<ServedModel> model = model_.get();
      return model ? Reply::json(describe(*model)) : no_model_yet();
    });
  };
  add_get("/health", [this](const ServedModel& model) -> Json {
    const size_t unread = input_processor_.size();
    return {{"status", "ok"}, {"step", step_json(model)}, {"prompts", unread + batcher_.size()}};
  });
  add_get("/v1/models", [this](const ServedModel& model) { return models_json(name_, model); });
  for (const auto& [path, route] :
       {std::pair("/v1/completions", Route::completions),
        std::pair("/v1/chat/completions", Route::chat), std::pair("/v1/saliency", Route::saliency)})
    server.add_async_post(path, std::bind_front(&ModelService::receive, this, route));
}

AsyncReply ModelService::receive(Route route, std::string body, const Waker& wake) {
  const RequestContext context{route, model_.get(), random_(), wake};
  if (!context.model) return ready_reply(no_model_yet());
  return catch_errors([&] {
    const size_t bytes = body.size();
    if (bytes <= kMaxInlineBodyBytes && route != Route::chat) {
      RequestFields fields(body);
      if (context.model->codec->is_bytes() || !fields.has_text("prompt"))
        return submit(context, std::move(fields));
    }
    auto begin = [this, context, text = std::move(body)] {
      return catch_errors([&] { return submit(context, RequestFields(text)); });
    };
    return input_processor_.add(bytes, std::move(begin), wake);
  });
}

AsyncReply ModelService::catch_errors(const std::function<AsyncReply()>& begin) const {
  try {
    return begin();
  } catch (const BadRequest& error) {
    return ready_reply(error_reply(400, error.what(), error.field, error.code));
  } catch (const QueueFull&) {
    const std::string message = concat("the queue is full: this server holds ", capacity_,
                                       " prompts at once. Try again shortly");
    return ready_reply(error_reply(429, message, "", "queue_full"));
  } catch (const std::exception& error) {
    return ready_reply(error_reply(500, error.what()));
  }
}

AsyncReply ModelService::submit(const RequestContext& context, RequestFields fields) {
  if (context.route == Route::saliency)
    return submit_saliencies(context, read_saliency_request(fields, *context.model, capacity_));
  const auto read = context.route == Route::chat ? read_chat_request : read_completion_request;
  return submit_completions(context, read(fields, *context.model, capacity_));
}

AsyncReply ModelService::submit_completions(const RequestContext& context,
                                            const CompletionRequest& request) {
  const ServedModel& model = *context.model;
  const auto options = std::make_shared<const CompletionOptions>(request.options);
  std::vector<PromptTask> tasks;
  tasks.reserve(request.prompts.size() * request.samples);
  for (size_t index = 0; index < request.prompts.size() * request.samples; ++index) {
    tasks.push_back({context.model, Generation(model.decoder, *model.codec,
                                               request.prompts[index / request.samples], options,
                                               seed_of_choice(request, context.key, index))});
  }
  CompletionWriter writer(request, context.key, name_, model);
  if (request.streams)
    return stream_completions(batcher_, std::move(tasks), context.wake, std::move(writer));
  return await_results(batcher_, std::move(tasks), context.wake,
                       std::bind_front(&CompletionWriter::whole, std::move(writer)));
}

AsyncReply ModelService::submit_saliencies(const RequestContext& context,
                                           std::vector<TokenIds> prompts) {
  std::vector<PromptTask> tasks;
  tasks.reserve(prompts.size());
  for (TokenIds& prompt : prompts) tasks.push_back({context.model, std::move(prompt)});
  const Json envelope = envelope_json(context.key, "saliency", name_, *context.model);
  const auto describe = [envelope, codec = context.model->codec](const auto& results) {
    return saliencies_json(envelope, results, codec->table());
  };
  return await_results(batcher_, std::move(tasks), context.wake, describe);
}

}  // namespace braid
