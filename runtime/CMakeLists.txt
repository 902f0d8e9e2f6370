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

# Each file of model/families, but for family_spec.cpp, defines FamilySpec <its name>_family().
file(GLOB families CONFIGURE_DEPENDS model/families/*.cpp)
list(TRANSFORM families REPLACE ".*/(.*)\\.cpp" "\\1")
list(REMOVE_ITEM families family_spec)
foreach(family IN LISTS families)
  string(APPEND declarations "FamilySpec ${family}_family();\n")
  string(APPEND calls "${family}_family(), ")
endforeach()
configure_file("${PROJECT_SOURCE_DIR}/cmake/family_list.cpp.in" family_list.cpp @ONLY)

# braid_runtime_folder(<folder> <more sources>... USES <targets>...): the library braid_<folder>.
function(braid_runtime_folder folder)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  string(REPLACE "/" "_" name "braid_${folder}")
  braid_library(${name} ${sources} ${ARGN})
endfunction()

# Lowest first, as in scripts/check_floors.py.
braid_library(braid_engine engine.cpp step_replay.cpp USES braid_optimizer)
braid_runtime_folder(model/families "${CMAKE_CURRENT_BINARY_DIR}/family_list.cpp" USES braid_utils)
braid_runtime_folder(model/losses USES braid_parallel)
braid_runtime_folder(model USES braid_model_families braid_model_losses braid_optimizer)
braid_runtime_folder(config USES braid_model)
braid_runtime_folder(data USES braid_config)
braid_runtime_folder(plan/cost shipped_profiles.cpp USES braid_config)
braid_runtime_folder(plan USES braid_plan_cost)
braid_runtime_folder(checkpoint USES braid_data braid_engine)
braid_runtime_folder(rpc USES braid_utils OpenSSL::Crypto)
braid_runtime_folder(bootstrap USES braid_checkpoint braid_rpc)
braid_runtime_folder(snapshot USES braid_bootstrap)
braid_runtime_folder(hugging_face USES braid_bootstrap)
braid_runtime_folder(http USES braid_bootstrap)
braid_runtime_folder(sources USES braid_hugging_face)
braid_runtime_folder(health USES braid_http ${CMAKE_DL_LIBS})
braid_runtime_folder(inference USES braid_sources)
braid_runtime_folder(serve USES braid_http braid_inference)
braid_runtime_folder(monitor dashboard_page.cpp USES braid_health)
braid_runtime_folder(launcher USES braid_monitor braid_snapshot)
braid_runtime_folder(job USES braid_monitor braid_plan braid_sources)
braid_runtime_folder(islands USES braid_monitor)
braid_runtime_folder(train USES braid_islands braid_job braid_snapshot)
braid_runtime_folder(bench USES braid_job)
braid_runtime_folder(verify USES braid_job)

target_include_directories(braid_http SYSTEM PRIVATE "${BOOST_INCLUDE_DIR}")
target_compile_definitions(braid_bench PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
braid_optimize_lightly(braid_model_families braid_model_losses braid_config braid_checkpoint braid_rpc braid_bootstrap braid_snapshot
  braid_hugging_face braid_http braid_sources braid_serve braid_launcher braid_job
  braid_islands braid_train braid_bench braid_verify)
