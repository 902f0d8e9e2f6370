# Has a script in cmake/ turn the files of `folder` into a source file.
function(braid_embed output script folder)
  file(GLOB files CONFIGURE_DEPENDS "${folder}/*")
  set(script "${PROJECT_SOURCE_DIR}/cmake/${script}")
  add_custom_command(OUTPUT ${output} DEPENDS ${files} "${script}" VERBATIM
    COMMAND ${CMAKE_COMMAND} "-DFOLDER=${folder}" -DOUTPUT=${output} -P "${script}")
  set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/${output}"
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

braid_embed(dashboard_page.cpp EmbedDashboard.cmake "${CMAKE_CURRENT_SOURCE_DIR}/monitor/dashboard")
braid_embed(shipped_profiles.cpp EmbedProfiles.cmake "${PROJECT_SOURCE_DIR}/configs/hardware")

# These, down to braid_launcher, are free of LibTorch's tensors, whose headers are slow to compile.
braid_library(braid_setup
  checkpoint/save_clock.cpp
  config/assigner.cpp config/changes.cpp config/checks.cpp config/data_entries.cpp
  config/foreign_names.cpp config/health_keys.cpp config/json_text.cpp config/keys.cpp
  config/layout.cpp config/list_types.cpp config/load.cpp config/model_keys.cpp
  config/parallel_checks.cpp config/reference.cpp config/value_types.cpp
  hugging_face/export_config.cpp hugging_face/export_tokenizer.cpp hugging_face/helper.cpp
  hugging_face/hub.cpp hugging_face/import_config.cpp hugging_face/names.cpp
  hugging_face/spellings.cpp hugging_face/tokenizer.cpp
  launch/environment.cpp launch/failure.cpp launch/network.cpp launch/rank_note.cpp
  launch/stop_signal.cpp launch/work_lock.cpp
  model/architecture.cpp model/rope.cpp model/specs.cpp
  USES braid_parallel nlohmann_json::nlohmann_json)

braid_library(braid_dry_run
  plan/ledger.cpp plan/network.cpp plan/hardware.cpp shipped_profiles.cpp
  plan/dry/attention.cpp plan/dry/layers.cpp plan/dry/mlp.cpp plan/dry/rank.cpp
  USES braid_setup)

braid_library(braid_plan
  sheet.cpp
  plan/advice.cpp plan/arrangement.cpp plan/bounds.cpp plan/candidates.cpp plan/memory_replay.cpp
  plan/model_shard.cpp plan/pieces.cpp plan/predict.cpp plan/report.cpp plan/schedule_shelf.cpp
  plan/search.cpp plan/sharded_replay.cpp plan/stage_plan.cpp plan/stage_state.cpp
  plan/time_replay.cpp
  USES braid_dry_run)

braid_library(braid_data
  data/blend.cpp data/corpus.cpp data/data_position.cpp data/datasets.cpp data/file_names.cpp
  data/formats.cpp data/megatron_index.cpp data/note.cpp data/packs.cpp data/raw_cache.cpp
  data/sample_order.cpp data/samples.cpp data/token_file.cpp
  hugging_face/data_tokenizer.cpp
  USES braid_setup)

braid_library(braid_files
  checkpoint/catalog.cpp checkpoint/held_run.cpp checkpoint/lease.cpp checkpoint/manifest.cpp
  checkpoint/pins.cpp checkpoint/position.cpp checkpoint/pruner.cpp checkpoint/safetensors.cpp
  checkpoint/slice_finder.cpp checkpoint/tensor_index.cpp checkpoint/untrusted_json.cpp
  hugging_face/import_weights.cpp
  USES braid_data)

braid_library(braid_http
  http/access.cpp http/connections.cpp http/server.cpp
  USES braid_setup)
target_include_directories(braid_http SYSTEM PRIVATE "${BOOST_INCLUDE_DIR}")

braid_library(braid_joining
  health/diagnosis.cpp health/pulse_board.cpp health/watchdog.cpp
  launch/attempt.cpp launch/error_report.cpp launch/store.cpp
  USES braid_setup)

braid_library(braid_reporting
  health/bursts.cpp health/comparison.cpp health/drill_targets.cpp health/gpu_sensors.cpp health/job_pace.cpp
  health/judge.cpp health/layout_facts.cpp health/links.cpp health/meeting_pace.cpp
  health/loss_trend.cpp health/mismatch.cpp
  health/out_of_memory.cpp health/rank_record.cpp health/report_line.cpp health/scheduling.cpp
  health/spike_detector.cpp health/statistics.cpp health/straggler_board.cpp
  health/straggler_routes.cpp health/timing.cpp health/verdict.cpp
  monitor/console.cpp monitor/data_record.cpp monitor/failure_record.cpp monitor/history.cpp
  monitor/metrics_file.cpp
  monitor/monitor.cpp monitor/progress.cpp monitor/prometheus.cpp monitor/records.cpp
  monitor/reporter.cpp monitor/reporter_health.cpp monitor/run_folder.cpp monitor/run_lock.cpp
  monitor/run_status.cpp monitor/story.cpp monitor/tensorboard.cpp dashboard_page.cpp
  USES braid_files braid_http ${CMAKE_DL_LIBS})

braid_library(braid_launcher
  launcher/agent.cpp launcher/coordinator.cpp launcher/descendants.cpp launcher/flags.cpp
  launcher/guest.cpp launcher/host.cpp launcher/messages.cpp launcher/numa.cpp launcher/options.cpp
  launcher/ranks.cpp launcher/recipe.cpp launcher/relay.cpp launcher/roster.cpp
  launcher/run_tracker.cpp launcher/worker.cpp
  USES braid_joining braid_reporting)

braid_library(braid_checkpoint
  checkpoint/held_tensor.cpp checkpoint/save_board.cpp checkpoint/saved_model.cpp
  checkpoint/saver.cpp checkpoint/shard.cpp checkpoint/source.cpp checkpoint/tensor_reader.cpp
  checkpoint/vocabulary_growth.cpp checkpoint/weights_checksum.cpp
  hugging_face/export.cpp
  USES braid_files braid_optimizer)

braid_library(braid_runtime
  engine.cpp evaluation.cpp inputs.cpp loss_watch.cpp meeting.cpp notices.cpp origin.cpp
  provenance.cpp saving.cpp setup.cpp step_replay.cpp trainer.cpp training.cpp training_state.cpp
  validation.cpp top1_routing.cpp watch.cpp
  data/batch_loader.cpp
  health/copy_check.cpp health/drills.cpp health/non_finite.cpp health/non_finite_failure.cpp
  health/straggler_detector.cpp health/work_timer.cpp
  inference/decoder.cpp inference/sampling.cpp
  launch/device.cpp launch/job.cpp launch/layout_at_hand.cpp
  model/attention.cpp model/block.cpp model/embedding.cpp model/head_norms.cpp model/mlp.cpp
  model/norm.cpp model/transformer.cpp
  monitor/step_meter.cpp monitor/tracer.cpp
  verify/agreement.cpp verify/trial.cpp verify/trial_size.cpp verify/verification.cpp
  USES braid_checkpoint braid_joining braid_plan braid_reporting)

braid_library(braid_serve
  inference/codec.cpp inference/conversation.cpp inference/prefix_cache.cpp inference/text_stream.cpp
  inference/token_table.cpp
  serve/awaited.cpp serve/batched_module.cpp serve/fields.cpp serve/generation.cpp serve/intake.cpp
  serve/module_call.cpp serve/recorded_module.cpp serve/replies.cpp serve/requests.cpp
  serve/saliency.cpp serve/served_model.cpp serve/service.cpp serve/tasks.cpp
  USES braid_runtime)

braid_library(braid_bench
  bench/bench.cpp bench/collectives.cpp bench/doctor.cpp bench/faults.cpp bench/hardware_survey.cpp
  bench/kernel_cases.cpp bench/kernel_survey.cpp bench/roofline.cpp bench/station.cpp
  bench/step_profile.cpp
  USES braid_runtime)
target_compile_definitions(braid_bench PRIVATE BRAID_VERSION="${PROJECT_VERSION}")

braid_optimize_lightly(braid_setup braid_files braid_http braid_joining braid_launcher
                       braid_checkpoint braid_serve braid_bench)
