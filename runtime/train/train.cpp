#include "runtime/train/train.h"

#include <unistd.h>

#include "parallel/comm/gather.h"
#include "runtime/bootstrap/rank_info.h"
#include "runtime/bootstrap/stop_signal.h"
#include "runtime/job/auto_layout.h"
#include "runtime/job/inputs.h"
#include "runtime/job/job_summary.h"
#include "runtime/job/top1_routing.h"
#include "runtime/model/transformer.h"
#include "runtime/monitor/rank0_reporter.h"
#include "runtime/monitor/trace_files.h"
#include "runtime/plan/advice.h"
#include "runtime/train/snapshot_choice.h"
#include "runtime/train/startup_notices.h"
#include "runtime/train/trainer.h"
#include "utils/device_info.h"
#include "utils/files.h"
#include "utils/run_files.h"

namespace braid {
namespace {

// Whether the last job failed between saving the last step and evaluating it. All ranks call.
bool lacks_final_eval(const Mesh& mesh, int64_t step, const Reporter& reporter) {
  const bool lacks = reporter.was_cut_short_after(step);
  return HostAllGather::of(mesh.world(), mesh.device(), lacks).read<bool>().front();
}

// What a rank trains, and where it starts.
struct LoadedModel {
  LoadedModel(const RankSetup& setup, const Mesh& mesh, ResumeSource& resume, Reporter& reporter)
      : engine(define_transformer(setup.config.architecture(), mesh, setup.config.train.loss), mesh,
               options_for(setup, resume)),
        islands(setup.config.islands, setup.config.train.steps, engine),
        start(resume.load(mesh, engine, islands, [&](const SkippedCheckpoint& skipped) {
          reporter.warn(skipped.text());
        })) {}

  static EngineOptions options_for(const RankSetup& setup, const ResumeSource& resume) {
    EngineOptions options = setup.engine_options();
    options.draws_weights = !resume.has_weights();
    return options;
  }

  Engine engine;
  Islands islands;
  std::optional<InitialState> start;
};

int load_and_train(const RankSetup& setup, Job& job, ResumeSource& resume, const RunHandle& run,
                   Reporter& reporter, RankInfo& rank_info, StopSignals& signals) {
  resume.add_snapshots(offered_snapshots(job.mesh(), run));
  std::optional<LoadedModel> model;
  while (!model || !model->start) model.emplace(setup, job.mesh(), resume, reporter);
  Engine& engine = model->engine;
  Islands& islands = model->islands;
  InitialState& start = *model->start;
  signals.begin_steps();
  rank_info.has_begun = true;
  rank_info.write(setup.environment.rank);
  const int64_t done = start.progress.step;
  const int64_t last = setup.config.train.steps;
  if (done > last || (done == last && !lacks_final_eval(job.mesh(), last, reporter))) {
    reporter.already_finished(done, start.resume_info.value_or(ResumeInfo()).changes);
    if (const auto notice = Islands::unsynced_notice(start.progress)) reporter.notice(*notice);
    return 0;
  }
  reporter.begin(start.progress, setup.data, start.resume_info);
  if (setup.environment.rank == 0) {
    for (const std::string& notice : startup_notices(setup, start, islands, job.ranks_on_gpu()))
      reporter.notice(notice);
  }
  return train_loop(setup, job, engine, islands, std::move(start), run, reporter);
}

// Call before any weight is allocated, since that may kill the job.
void warn_if_out_of_memory(const RankSetup& setup, Hardware hardware, int ranks_on_gpu,
                           Reporter& reporter) {
  hardware.resize(hardware.memory_gib / ranks_on_gpu);
  if (const auto warning = out_of_memory_warning(setup.config, hardware, setup.environment.world))
    reporter.warn(*warning);
}

// On a restart, braidrun tells the ranks if the run folder has been renamed or deleted.
std::string follow_moved_run(const std::string& output) {
  if (environment_variable(kOldRunVariable) != std::filesystem::absolute(output).string())
    return output;
  std::string now = environment_variable(kNewRunVariable).value_or("");
  if (!now.empty()) return now;
  throw InputError("output: '", output, "' has been deleted under the job, so it cannot restart");
}

// Without a shared file system every save would fail. Rank 0 has written its name in the lock file.
void check_same_folder(const RunHandle& run, const Mesh& mesh) {
  const std::string own = read_file(run.path() / kLockName, "output");
  if (own == broadcast_text(mesh.world(), mesh.device(), own)) return;
  throw InputError("output: rank ", mesh.rank(), " (on ", host_name(), ") has another '",
                   run.name().string(),
                   "' than rank 0 has. All ranks must share the file system that it is on");
}

int claim_run_and_train(const RankSetup& setup, Job& job, RankInfo& rank_info,
                        StopSignals& signals) {
  const Hardware hardware = detect_hardware(setup.config.train, setup.environment);
  hardware.resolve(setup.config.train.precision);
  traced_ranks(setup.config.monitor, setup.environment.world);
  ResumeSource resume(setup);  // before the run folder is made, so that a mistake leaves none
  std::optional<Rank0Reporter> rank0;
  if (const Config& config = setup.config; setup.environment.rank == 0) {
    if (!resume.has_weights()) check_router_can_learn(config.model);
    rank0.emplace(summarize_job(config, setup.topology, device_name(setup.device)), job.attempt(),
                  config.monitor, config.train, config.data, config.health.straggler_enabled);
  }
  Reporter silent;
  Reporter& reporter = rank0 ? *rank0 : silent;
  // An inner guard, so that the run stays locked until a failure is logged.
  return job.guard([&] {
    job.connect(setup.device);
    resume.broadcast(job.mesh());
    const RunHandle run = rank0 ? rank0->run() : RunHandle(setup.config.output);
    check_same_folder(run, job.mesh());
    rank_info.run = std::filesystem::absolute(setup.config.output);
    rank_info.lock_inode = run.lock_inode();
    rank_info.folder_fd = run.descriptor();
    rank_info.write(setup.environment.rank);
    job.record_failures_in(run);
    if (rank0) warn_if_out_of_memory(setup, hardware, job.ranks_on_gpu(), reporter);
    const int status = load_and_train(setup, job, resume, run, reporter, rank_info, signals);
    job.finish(status);
    rank_info.status = status;
    rank_info.write(setup.environment.rank);
    return status;
  });
}

}  // namespace

int train(Config config, const RankEnvironment& environment) {
  StopSignals signals;
  config.output = follow_moved_run(config.output);
  RankInfo rank_info{getpid(), config.health.timeout_seconds};
  rank_info.write(environment.rank);
  Job job(environment, config);
  rank_info.has_watching_peers = environment.world > 1;
  rank_info.write(environment.rank);
  return job.guard([&] {
    const RankSetup setup(with_inputs_ready(config, job.starting_rank(), Weights::loaded),
                          environment, job.topology());
    return claim_run_and_train(setup, job, rank_info, signals);
  });
}

}  // namespace braid
