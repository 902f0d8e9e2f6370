add_executable(braid arguments.cpp bench.cpp braid.cpp chat.cpp doctor.cpp eval.cpp export.cpp
               generating.cpp plan.cpp sample.cpp schema.cpp serve.cpp status.cpp train.cpp verify.cpp)
add_executable(braidrun braidrun.cpp)
foreach(program braid braidrun)
  braid_set_options(${program})
  braid_optimize_lightly(${program})
  target_compile_definitions(${program} PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
endforeach()
target_compile_definitions(braid PRIVATE BRAID_PATH_TO_FILES="../../share/braid") # from libexec/braid
target_compile_definitions(braid PRIVATE CXXOPTS_NO_REGEX) # whose recursion a long prompt would overflow
target_link_libraries(braid PRIVATE braid_bench braid_serve braid_train braid_verify cxxopts::cxxopts)
target_link_libraries(braidrun PRIVATE braid_launcher)
