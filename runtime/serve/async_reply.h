#pragma once

#include "runtime/http/reply.h"
#include "runtime/serve/replies.h"
#include "runtime/serve/scheduler.h"

// Submit a request's tasks to the batcher, and return its HTTP reply. Both throw QueueFull.
// Destroying the reply aborts the unfinished tasks.
namespace braid {

AsyncReply await_results(TaskBatcher& batcher, std::vector<PromptTask> tasks, const Waker& wake,
                         std::function<Json(const std::vector<TaskResult>&)> describe);

// Streams server-sent events (SSE). Every task must be a Generation.
AsyncReply stream_completions(TaskBatcher& batcher, std::vector<PromptTask> tasks,
                              const Waker& wake, CompletionWriter writer);

}  // namespace braid
