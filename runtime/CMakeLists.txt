# Free of LibTorch's headers.
braid_library(braid_setup
  config/json_text.cpp config/keys.cpp config/layout.cpp config/load.cpp
  data/corpus.cpp data/samples.cpp
  launch/environment.cpp launch/error_report.cpp launch/supervisor.cpp launch/worker.cpp
  model/architecture.cpp model/specs.cpp
  monitor/console.cpp monitor/run_folder.cpp
  USES braid_parallel nlohmann_json::nlohmann_json)

braid_library(braid_runtime
  engine.cpp trainer.cpp
  data/batch_loader.cpp
  launch/device.cpp launch/job.cpp launch/store_server.cpp
  model/attention.cpp model/block.cpp model/mlp.cpp model/norm.cpp model/transformer.cpp
  monitor/step_meter.cpp
  USES braid_setup braid_optimizer ${CMAKE_DL_LIBS})
