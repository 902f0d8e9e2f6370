#include "runtime/job/out_of_memory.h"

#include <sstream>

namespace braid {
namespace {

// The words after `lead`, up to the end of their sentence.
std::optional<std::string> words_after(const std::string& text, const std::string& lead) {
  const size_t at = text.find(lead);
  if (at == std::string::npos) return {};
  const size_t begin = at + lead.size();
  return text.substr(begin, text.find(". ", begin) - begin);
}

constexpr const char* kGpuRequest = "Tried to allocate ";

std::optional<std::string> request_in(const std::string& error) {
  if (const std::optional<std::string> amount = words_after(error, kGpuRequest)) {
    const std::optional<std::string> room = words_after(error, "has a total capacity of ");
    return concat("the GPU's memory ran out when ", *amount, " more was asked for",
                  room ? concat(" (it has ", *room, ')') : "");
  }
  if (const std::optional<std::string> amount = words_after(error, "you tried to allocate ")) {
    int64_t bytes = 0;
    std::istringstream(*amount) >> bytes;
    return concat("the host's memory ran out when ", bytes_text(bytes), " more was asked for");
  }
  if (error.find("out of memory") != std::string::npos || error == std::bad_alloc().what()) {
    return concat("memory ran out (", error.substr(0, error.find('\n')), ')');
  }
  return {};
}

// Before the first step it is the weights and the optimizer's state that do not fit.
std::vector<std::string> remedies(const Config& config, int world, bool in_step) {
  std::vector<std::string> found;
  if (in_step && config.train.micro_batch > 1)
    found.push_back(concat("a train.micro_batch below ", config.train.micro_batch));
  const ParallelConfig& parallel = config.parallel;
  if (in_step && parallel.pipeline > 1 &&
      parallel.schedule != PipelineSchedule::one_forward_one_backward) {
    found.push_back(
        concat("parallel.schedule=1f1b", parallel.chunks > 1 ? " with parallel.chunks=1" : ""));
  }
  if (in_step && parallel.tensor > 1 && !parallel.sequence)
    found.emplace_back("parallel.sequence=true");
  if (in_step && config.train.recompute != Recompute::full) {
    found.emplace_back(config.train.recompute == Recompute::none
                           ? "train.recompute=selective, or full"
                           : "train.recompute=full");
  }
  if (!config.optimizer.distributed) {
    found.emplace_back("optimizer.distributed=true");
  } else if (!config.optimizer.shard_weights && parallel.pipeline == 1 &&
             world > parallel.tensor * config.islands.count) {
    found.emplace_back("optimizer.shard_weights=true");
  }
  if (config.model.experts > parallel.expert)
    found.push_back(concat("a parallel.expert above ", parallel.expert));
  if (in_step) found.push_back(concat("a parallel.context above ", parallel.context));
  found.push_back(concat("a parallel.tensor above ", parallel.tensor));
  if (!config.optimizer.shard_weights)
    found.push_back(concat("a parallel.pipeline above ", parallel.pipeline));
  found.push_back(in_step ? concat("a data.sequence_length below ", config.data.sequence_length)
                          : "more data ranks, which share the optimizer's state");
  return found;
}

}  // namespace

std::optional<std::string> out_of_memory_text(const std::string& error, const Config& config,
                                              int world, int64_t step) {
  const std::optional<std::string> request = request_in(error);
  if (!request) return {};
  std::vector<std::string> advice = remedies(config, world, step > 0);
  // The first step is never captured. A CUDA graph's memory pool serves nothing else.
  if (step > 1 && config.train.cuda_graphs && error.find(kGpuRequest) != std::string::npos)
    advice.emplace_back("train.cuda_graphs=false");
  return concat(step > 0 ? concat("in step ", step) : "before the first step", ", ", *request,
                ". These would help: ", join(advice, "; "),
                ". `braid plan` lists the layouts that fit");
}

}  // namespace braid
