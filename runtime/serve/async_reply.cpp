#include "runtime/serve/async_reply.h"

namespace braid {
namespace {

// The results of one request's prompts. The destructor aborts those still running.
class PendingResults {
 public:
  PendingResults(TaskBatcher& batcher, std::vector<PromptTask> tasks, const Waker& wake)
      : futures_(batcher.submit(std::move(tasks), {cancel_.get_token(), wake})) {}
  PendingResults(const PendingResults&) = delete;
  ~PendingResults() { cancel_.request_stop(); }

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
  std::stop_source cancel_;
  std::vector<std::future<TaskResult>> futures_;
  std::vector<TaskResult> results_;
};

// Deltas from the batcher's thread that the server has not yet sent. For a slow client they are
// merged, so they take no more memory than the unstreamed reply would.
class DeltaQueue {
 public:
  using ByChoice = std::map<size_t, std::vector<Completion>>;

  void add(size_t index, Completion part) {
    constexpr size_t kMaxUnmerged = 32;
    const std::scoped_lock lock(mutex_);
    std::vector<Completion>& parts = parts_[index];
    parts.size() < kMaxUnmerged ? parts.push_back(std::move(part))
                                : parts.back().append(std::move(part));
  }

  ByChoice take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(parts_, {});
  }

 private:
  std::mutex mutex_;
  ByChoice parts_;
};

std::string event_text(const Json& data) { return "data: " + json_text(data) + "\n\n"; }

std::string events_text(const std::vector<Json>& events) {
  std::string text;
  for (const Json& data : events) text += event_text(data);
  return text;
}

class EventStream {
 public:
  EventStream(TaskBatcher& batcher, std::vector<PromptTask> tasks, const Waker& wake,
              CompletionWriter writer)
      : writer_(std::move(writer)), pending_(batcher, listening_to(std::move(tasks), wake), wake) {}

  std::string start() const { return events_text(writer_.first_chunks()); }

  // The status has been sent, so a failure is an event, as OpenAI's clients expect.
  BodyChunk more() {
    try {
      const bool is_done = pending_.results() != nullptr;  // then all its parts have been added
      std::string text;
      for (const auto& [index, parts] : unsent_->take()) {
        for (const Completion& part : parts) {
          text += event_text(writer_.chunk(index, part));
          generated_ += part.generated;
        }
      }
      if (!is_done) return {text};
      return {text + events_text(writer_.last_chunks(generated_)) + "data: [DONE]\n\n", true};
    } catch (const std::exception& error) {
      return {event_text(error_json(500, error.what())), true};
    }
  }

 private:
  std::vector<PromptTask> listening_to(std::vector<PromptTask> tasks, const Waker& wake) const {
    for (size_t index = 0; index < tasks.size(); ++index) {
      tasks[index].listener = [unsent = unsent_, index, wake](Completion part) {
        unsent->add(index, std::move(part));
        wake();
      };
    }
    return tasks;
  }

  CompletionWriter writer_;
  std::shared_ptr<DeltaQueue> unsent_ = std::make_shared<DeltaQueue>();
  PendingResults pending_;
  size_t generated_ = 0;
};

}  // namespace

AsyncReply await_results(TaskBatcher& batcher, std::vector<PromptTask> tasks, const Waker& wake,
                         std::function<Json(const std::vector<TaskResult>&)> describe) {
  return [pending = std::make_shared<PendingResults>(batcher, std::move(tasks), wake),
          json_of = std::move(describe)]() -> std::optional<Reply> {
    const std::vector<TaskResult>* const results = pending->results();
    return results != nullptr ? std::optional(Reply::json(json_of(*results))) : std::nullopt;
  };
}

AsyncReply stream_completions(TaskBatcher& batcher, std::vector<PromptTask> tasks,
                              const Waker& wake, CompletionWriter writer) {
  auto stream = std::make_shared<EventStream>(batcher, std::move(tasks), wake, std::move(writer));
  return [stream] {
    return Reply{.body = stream->start(),
                 .type = "text/event-stream; charset=utf-8",
                 .more = [stream] { return stream->more(); }};
  };
}

}  // namespace braid
