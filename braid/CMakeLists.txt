braid_library(braid_api checkpoints.cpp module_checkpoint.cpp modules.cpp rank.cpp
  USES braid_job braid_serve)
braid_optimize_lightly(braid_api)
set_target_properties(braid_api PROPERTIES EXPORT_NAME braid)
target_compile_features(braid_api PUBLIC cxx_std_20)
add_library(Braid::braid ALIAS braid_api)
