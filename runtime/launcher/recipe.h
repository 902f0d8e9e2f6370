#pragma once

#include "runtime/launcher/messages.h"
#include "runtime/launcher/options.h"
#include "runtime/launcher/worker.h"

namespace braid {

// What all of a node's generations share.
struct Site {
  const LaunchOptions& options;
  const Keeper& keeper;
  std::filesystem::path private_folder;
  std::filesystem::path log_folder;
  std::vector<Cpus> cpus;  // by local rank
};

// A generation's logs, with a folder for each local rank.
std::filesystem::path attempt_folder(const Site& site, const Order& order);
std::filesystem::path error_file(const Site& site, const Order& order, int local_rank);

// The command and torchrun's variables, for a rank of the node at `place`. It has no outputs yet.
Worker::Recipe recipe_for(const Site& site, const Order& order, int place, int local_rank);

}  // namespace braid
