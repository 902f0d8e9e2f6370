#pragma once

#include "runtime/http/server.h"
#include "runtime/serve/requests.h"
#include "runtime/serve/tasks.h"

// The bodies of replies, in OpenAI's form. `name` is the model's.
namespace braid {

Reply error_reply(int status, const std::string& message, const std::string& field = "",
                  const std::string& code = "");

Json models_json(const std::string& name, const ServedModel& model);

// The fields that begin every answer of the model's.
Json heading_json(const std::string& id, const std::string& object, const std::string& name,
                  const ServedModel& model);

// The fields that follow those, for a result of each prompt.
Json completions_json(const std::vector<TaskResult>& results, const CompletionOptions& options,
                      const TokenSpeller& speller);
Json saliencies_json(const std::vector<TaskResult>& results, const TokenSpeller& speller);

Json step_json(const ServedModel& model);

}  // namespace braid
