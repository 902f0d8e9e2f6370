file(GLOB dashboard_files CONFIGURE_DEPENDS monitor/dashboard/*)
set(embed "${PROJECT_SOURCE_DIR}/cmake/EmbedDashboard.cmake")
add_custom_command(OUTPUT dashboard_page.cpp DEPENDS ${dashboard_files} "${embed}" VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/monitor/dashboard"
          -DOUTPUT=dashboard_page.cpp -P "${embed}")
set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/dashboard_page.cpp"
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# These three are free of LibTorch's headers.
braid_library(braid_setup
  config/json_text.cpp config/keys.cpp config/layout.cpp config/load.cpp
  data/corpus.cpp data/samples.cpp
  launch/environment.cpp launch/error_report.cpp launch/supervisor.cpp launch/worker.cpp
  model/architecture.cpp model/specs.cpp
  USES braid_parallel nlohmann_json::nlohmann_json)

braid_library(braid_http
  http/access.cpp http/connections.cpp http/server.cpp
  USES braid_setup)
target_link_libraries(braid_http PRIVATE httplib::httplib)

braid_library(braid_reporting
  health/bursts.cpp health/comparison.cpp health/gpu_sensors.cpp health/job_pace.cpp
  health/judge.cpp health/layout_facts.cpp health/links.cpp health/mismatch.cpp
  health/rank_record.cpp health/report_line.cpp health/scheduling.cpp health/statistics.cpp
  health/straggler_board.cpp health/straggler_routes.cpp health/timing.cpp health/verdict.cpp
  monitor/console.cpp monitor/history.cpp monitor/monitor.cpp monitor/progress.cpp
  monitor/prometheus.cpp monitor/records.cpp monitor/reporter.cpp monitor/run_folder.cpp
  monitor/tensorboard.cpp dashboard_page.cpp
  USES braid_http ${CMAKE_DL_LIBS})

braid_library(braid_runtime
  engine.cpp trainer.cpp watch.cpp
  data/batch_loader.cpp
  health/copy_check.cpp health/drills.cpp health/straggler_detector.cpp health/work_timer.cpp
  launch/device.cpp launch/job.cpp launch/store_server.cpp
  model/attention.cpp model/block.cpp model/mlp.cpp model/norm.cpp model/transformer.cpp
  monitor/step_meter.cpp monitor/tracer.cpp
  USES braid_reporting braid_optimizer)
