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
  checkpoint/save_timer.cpp
  config/parser.cpp config/changes.cpp config/checks.cpp config/data_entries.cpp
  config/key_equivalents.cpp config/health_keys.cpp config/json_text.cpp config/keys.cpp
  config/layout.cpp config/list_types.cpp config/load.cpp config/model_keys.cpp
  config/parallel_checks.cpp config/reference.cpp config/value_types.cpp
  hugging_face/export_config.cpp hugging_face/export_tokenizer.cpp hugging_face/helper.cpp
  hugging_face/hub.cpp hugging_face/import_config.cpp hugging_face/tensor_names.cpp
  hugging_face/key_mappings.cpp hugging_face/tokenizer.cpp
  launch/environment.cpp launch/failure.cpp launch/network.cpp launch/rank_info.cpp
  launch/stop_signal.cpp launch/work_lock.cpp
  model/architecture.cpp model/rope.cpp model/specs.cpp
  USES braid_parallel nlohmann_json::nlohmann_json)

braid_library(braid_dry_run
  plan/cost_simulator.cpp plan/network.cpp plan/hardware.cpp shipped_profiles.cpp
  plan/dry/attention.cpp plan/dry/layers.cpp plan/dry/mlp.cpp plan/dry/rank.cpp
  USES braid_setup)

braid_library(braid_plan
  report_writer.cpp
  plan/advice.cpp plan/parallel_layout.cpp plan/bounds.cpp plan/candidates.cpp plan/memory_simulation.cpp
  plan/model_shard.cpp plan/cost_model.cpp plan/predict.cpp plan/report.cpp plan/schedule_cache.cpp
  plan/search.cpp plan/fsdp_simulation.cpp plan/stage_plan.cpp plan/stage_state.cpp
  plan/time_simulation.cpp
  USES braid_dry_run)

braid_library(braid_data
  data/blend.cpp data/corpus.cpp data/data_position.cpp data/datasets.cpp data/file_names.cpp
  data/formats.cpp data/megatron_index.cpp data/metadata.cpp data/sequence_packer.cpp data/raw_cache.cpp
  data/sample_order.cpp data/samples.cpp data/token_file.cpp
  hugging_face/data_tokenizer.cpp
  USES braid_setup)

braid_library(braid_files
  checkpoint/catalog.cpp checkpoint/run_handle.cpp checkpoint/lease.cpp checkpoint/manifest.cpp
  checkpoint/pins.cpp checkpoint/training_progress.cpp checkpoint/pruner.cpp checkpoint/safetensors.cpp
  checkpoint/slice_finder.cpp checkpoint/tensor_index.cpp checkpoint/untrusted_json.cpp
  hugging_face/import_weights.cpp
  USES braid_data)

braid_library(braid_http
  http/access.cpp http/connections.cpp http/server.cpp
  USES braid_setup)
target_include_directories(braid_http SYSTEM PRIVATE "${BOOST_INCLUDE_DIR}")

braid_library(braid_joining
  health/hang_diagnosis.cpp health/heartbeat_store.cpp health/watchdog.cpp
  launch/attempt.cpp launch/error_file.cpp launch/store.cpp
  USES braid_setup)

braid_library(braid_reporting
  health/bursts.cpp health/peer_comparison.cpp health/drill_targets.cpp health/gpu_sensors.cpp health/step_time_monitor.cpp
  health/straggler_analyzer.cpp health/rank_workload.cpp health/link_monitor.cpp health/outer_sync_monitor.cpp
  health/divergence_detector.cpp health/hash_mismatch.cpp
  health/out_of_memory.cpp health/rank_monitor.cpp health/report_line.cpp health/scheduler_clocks.cpp
  health/spike_detector.cpp health/statistics.cpp health/straggler_board.cpp
  health/straggler_routes.cpp health/timing.cpp health/verdict.cpp
  monitor/console.cpp monitor/data_fingerprints.cpp monitor/failure_record.cpp monitor/metric_history.cpp
  monitor/metrics_file.cpp
  monitor/monitor.cpp monitor/progress.cpp monitor/prometheus.cpp monitor/records.cpp
  monitor/reporter.cpp monitor/reporter_health.cpp monitor/run_folder.cpp monitor/run_lock.cpp
  monitor/run_status.cpp monitor/run_summary.cpp monitor/tensorboard.cpp dashboard_page.cpp
  USES braid_files braid_http ${CMAKE_DL_LIBS})

braid_library(braid_launcher
  launcher/agent.cpp launcher/coordinator.cpp launcher/process_reaper.cpp launcher/flags.cpp
  launcher/rendezvous_client.cpp launcher/rendezvous_host.cpp launcher/messages.cpp launcher/numa.cpp launcher/options.cpp
  launcher/worker_group.cpp launcher/worker_spec.cpp launcher/log_forwarder.cpp launcher/membership.cpp
  launcher/run_tracker.cpp launcher/worker.cpp
  USES braid_joining braid_reporting)

braid_library(braid_checkpoint
  checkpoint/sharded_tensor.cpp checkpoint/save_coordinator.cpp checkpoint/saved_model.cpp
  checkpoint/saver.cpp checkpoint/shard.cpp checkpoint/model_source.cpp checkpoint/tensor_reader.cpp
  checkpoint/vocabulary_growth.cpp checkpoint/weights_checksum.cpp
  hugging_face/export.cpp
  USES braid_files braid_optimizer)

braid_library(braid_runtime
  engine.cpp evaluation.cpp inputs.cpp loss_monitor.cpp meeting.cpp startup_notices.cpp resume_source.cpp
  provenance.cpp checkpoint_manager.cpp rank_setup.cpp step_replay.cpp trainer.cpp train.cpp training_state.cpp
  validation.cpp top1_routing.cpp health_checks.cpp
  data/batch_loader.cpp
  health/replica_hash_check.cpp health/fault_injector.cpp health/non_finite.cpp health/non_finite_failure.cpp
  health/straggler_detector.cpp health/work_timer.cpp
  inference/decoder.cpp inference/sampling.cpp
  launch/device.cpp launch/job.cpp launch/auto_layout.cpp
  model/attention.cpp model/block.cpp model/embedding.cpp model/qk_norm.cpp model/mlp.cpp
  model/norm.cpp model/transformer.cpp
  monitor/step_meter.cpp monitor/tracer.cpp
  verify/trial_comparison.cpp verify/trial.cpp verify/trial_size.cpp verify/verification.cpp
  USES braid_checkpoint braid_joining braid_plan braid_reporting)

braid_library(braid_serve
  inference/text_codec.cpp inference/conversation.cpp inference/prefix_cache.cpp inference/text_stream.cpp
  inference/token_table.cpp
  serve/async_reply.cpp serve/batched_module.cpp serve/request_fields.cpp serve/generation.cpp serve/input_processor.cpp
  serve/module_call.cpp serve/recorded_module.cpp serve/replies.cpp serve/requests.cpp
  serve/saliency.cpp serve/served_model.cpp serve/service.cpp serve/scheduler.cpp
  USES braid_runtime)

braid_library(braid_bench
  bench/bench.cpp bench/collectives.cpp bench/doctor.cpp bench/faults.cpp bench/hardware_profiler.cpp
  bench/kernel_cases.cpp bench/kernel_bench.cpp bench/roofline.cpp bench/bench_context.cpp
  bench/step_profile.cpp
  USES braid_runtime)
target_compile_definitions(braid_bench PRIVATE BRAID_VERSION="${PROJECT_VERSION}")

braid_optimize_lightly(braid_setup braid_files braid_http braid_joining braid_launcher
                       braid_checkpoint braid_serve braid_bench)
