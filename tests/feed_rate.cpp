// For scripts/benchmark_data.py: how many tokens a second the loader gives a rank that only waits.

#include <iostream>

#include "runtime/data/batch_loader.h"
#include "runtime/data/data_position.h"
#include "runtime/sources/load_config.h"
#include "utils/host.h"

// NOLINTNEXTLINE(bugprone-exception-escape): the default handler prints it
int main(int argc, char** argv) {
  braid::require(argc >= 2, "usage: feed_rate CONFIG [key=value...]");
  const braid::Config config = braid::load_config(argv[1], {argv + 2, argv + argc});
  const braid::Datasets data(config.data, {config.model.vocab, config.model.end_of_text});
  const braid::TrainConfig& train = config.train;
  const int64_t samples = train.steps * train.global_batch;
  const double began = braid::unix_time();
  braid::BatchLoader loader(braid::DataPosition::first(data).order(data, train.seed), {0, samples},
                            {train.global_batch, train.micro_batch, config.data.sequence_length},
                            {0, 1}, at::kCPU);
  for (int64_t step = 1; step <= train.steps; ++step) loader.next(step);
  const auto tokens = static_cast<double>(samples * config.data.sequence_length);
  std::cout << tokens / (braid::unix_time() - began) << '\n';
}
