#include "runtime/launcher/recipe.h"

#include "runtime/launch/environment.h"
#include "utils/error.h"

namespace braid {
namespace {

std::string own_gpu(int local_rank) {
  const std::optional<std::string> visible = environment_variable("CUDA_VISIBLE_DEVICES");
  if (!visible) return std::to_string(local_rank);
  std::istringstream list(*visible);
  std::string gpu;
  for (int i = 0; i <= local_rank; ++i) {
    if (std::getline(list >> std::ws, gpu, ',')) continue;
    throw InputError(
        "--virtual-local-rank needs a GPU for each rank, but CUDA_VISIBLE_DEVICES is '", *visible,
        "'");
  }
  return gpu;
}

Variables place_variables(const LaunchOptions& options, const Order& order, int place,
                          int local_rank) {
  const int nodes = static_cast<int>(order.members.size());
  const std::string rank = std::to_string(order.ranks_at(place).at(local_rank));
  const std::string world = std::to_string(order.ranks_at(nodes - 1).back() + 1);
  return {{"RANK", rank},
          {"ROLE_RANK", rank},
          {"LOCAL_RANK", std::to_string(options.virtual_local_rank ? 0 : local_rank)},
          {"GROUP_RANK", std::to_string(place)},
          {"WORLD_SIZE", world},
          {"ROLE_WORLD_SIZE", world},
          {"LOCAL_WORLD_SIZE", std::to_string(options.ranks)},
          {"GROUP_WORLD_SIZE", std::to_string(nodes)},
          {"ROLE_NAME", options.role}};
}

}  // namespace

std::filesystem::path attempt_folder(const Site& site, const Order& order) {
  return site.log_folder / concat("attempt_", order.generation - 1);
}

std::filesystem::path error_file(const Site& site, const Order& order, int local_rank) {
  return attempt_folder(site, order) / std::to_string(local_rank) / "error.json";
}

Worker::Recipe recipe_for(const Site& site, const Order& order, int place, int local_rank) {
  const LaunchOptions& options = site.options;
  Worker::Recipe recipe{options.command, place_variables(options, order, place, local_rank),
                        site.cpus.at(local_rank)};
  for (std::string& word : recipe.command)
    word = substituted(word, "${local_rank}", std::to_string(local_rank));

  std::vector<std::string> signals(options.signals.size());
  std::ranges::transform(options.signals, signals.begin(), signal_name);
  Variables& variables = recipe.variables;
  variables.insert(
      {{"MASTER_ADDR", order.store_host.empty() ? options.rendezvous.host : order.store_host},
       {"MASTER_PORT", std::to_string(order.store_port)},
       {"TORCHELASTIC_RESTART_COUNT", std::to_string(order.restarts)},
       {"TORCHELASTIC_MAX_RESTARTS", std::to_string(order.max_restarts)},
       {"TORCHELASTIC_RUN_ID", options.rendezvous.id},
       {"TORCHELASTIC_USE_AGENT_STORE", "True"},
       {"TORCHELASTIC_ERROR_FILE", error_file(site, order, local_rank)},
       {"TORCHELASTIC_SIGNALS_TO_HANDLE", join(signals, ",")},
       {kLauncherFolderVariable, site.private_folder},
       {kAttemptVariable, order.attempt}});
  const auto unless_set = [&](const char* name, const std::string& value) {
    variables[name] = environment_variable(name).value_or(value);
  };
  unless_set(kLaunchTimeVariable, fixed(process_start_time(), 3));
  unless_set("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  if (options.ranks > 1) unless_set("OMP_NUM_THREADS", "1");
  if (options.virtual_local_rank) variables["CUDA_VISIBLE_DEVICES"] = own_gpu(local_rank);
  return recipe;
}

}  // namespace braid
