add_executable(braid arguments.cpp braid.cpp eval.cpp export.cpp sample.cpp status.cpp train.cpp)
add_executable(braidrun braidrun.cpp)
foreach(program braid braidrun)
  braid_set_options(${program})
  target_compile_definitions(${program} PRIVATE BRAID_VERSION="${PROJECT_VERSION}"
                             CXXOPTS_NO_REGEX) # whose recursion a long prompt would overflow
  target_link_libraries(${program} PRIVATE braid_runtime cxxopts::cxxopts)
endforeach()
