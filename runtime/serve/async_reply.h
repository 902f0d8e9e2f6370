#pragma once

#include "runtime/http/reply.h"
#include "runtime/serve/replies.h"
#include "runtime/serve/scheduler.h"

// A request's tasks on their way through the batcher, as its reply. Both functions throw QueueFull.
// The end of what they return takes back the tasks that are not done.
namespace braid {

AsyncReply await_results(TaskBatcher& batcher, std::vector<PromptTask> tasks, const Waker& wake,
                         std::function<Json(const std::vector<TaskResult>&)> describe);

// As server-sent events. The tasks are Generations.
AsyncReply stream_completions(TaskBatcher& batcher, std::vector<PromptTask> tasks,
                              const Waker& wake, CompletionWriter writer);

}  // namespace braid
