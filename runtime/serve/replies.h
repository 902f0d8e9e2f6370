#pragma once

#include "runtime/http/reply.h"
#include "runtime/serve/requests.h"
#include "runtime/serve/scheduler.h"

// Response bodies of the OpenAI-compatible API. `name` is the model's.
namespace braid {

Json error_json(int status, const std::string& message, const std::string& field = "",
                const std::string& code = "");
Reply error_reply(int status, const std::string& message, const std::string& field = "",
                  const std::string& code = "");

Json models_json(const std::string& name, const ServedModel& model);
Json step_json(const ServedModel& model);

// The id, object, created, model and step fields that begin every response.
Json envelope_json(uint64_t id, const std::string& object, const std::string& name,
                   const ServedModel& model);

Json saliencies_json(Json envelope, const std::vector<TaskResult>& results,
                     const TokenTable& table);

// Writes the reply to a completion or a chat: whole, or as the chunks of a stream. It does not keep
// the model's weights alive.
class CompletionWriter {
 public:
  CompletionWriter(const CompletionRequest& request, uint64_t id, const std::string& name,
                   const ServedModel& model);

  Json whole(const std::vector<TaskResult>& results) const;

  std::vector<Json> first_chunks() const;
  Json chunk(size_t index, const Completion& part) const;
  std::vector<Json> last_chunks(size_t generated) const;

 private:
  Json choice(size_t index, const Completion& completion) const;
  Json with_choices(Json choices, Json usage) const;
  Json usage(size_t generated) const;

  std::shared_ptr<const TextCodec> codec_;
  bool is_chat_;
  bool has_logprobs_;
  bool streams_;
  bool streams_usage_;
  size_t choices_;
  size_t prompt_tokens_ = 0;
  Json envelope_;
};

}  // namespace braid
