# One program. Each line is compiled as one file, in parallel with the others.
set(groups
  "support/*.cpp"
  "utils/*.cpp optimizer/*.cpp tools/*.cpp"
  "kernels/*.cpp"
  "parallel/*.cpp"
  "runtime/*.cpp")

add_executable(braid_tests)
braid_set_options(braid_tests)
set_target_properties(braid_tests PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(group IN LISTS groups)
  separate_arguments(patterns UNIX_COMMAND "${group}")
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  string(MAKE_C_IDENTIFIER "${group}" name)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
  target_sources(braid_tests PRIVATE ${sources})
endforeach()

# Looks to a program like a driver with one GPU.
add_library(fake_gpu_driver SHARED fake_gpu_driver.cpp)
set_target_properties(fake_gpu_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/fake_gpu_driver")

# The time goes into the libraries, so optimising the tests themselves would only slow the build.
target_compile_options(braid_tests PRIVATE -O0)
target_compile_definitions(braid_tests PRIVATE BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           BRAID_BINARY_DIR="${PROJECT_BINARY_DIR}")
target_link_libraries(braid_tests PRIVATE braid_runtime GTest::gmock GTest::gtest)
add_dependencies(braid_tests braid braidrun fake_gpu_driver)

include(GoogleTest)
gtest_discover_tests(braid_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES
                     TEST_FILTER -Each/Kernel.* PROPERTIES TIMEOUT 600)

# Loading LibTorch takes longer than a kernel's test, so those of one form share a process.
foreach(form reference cpu lockstep gpu_reference gpu)
  set(names "Each/Kernel.*/${form}_Float:Each/Kernel.*/${form}_BFloat16")
  add_test(NAME Kernels/${form} COMMAND braid_tests --gtest_filter=${names})
  set_tests_properties(Kernels/${form} PROPERTIES SKIP_REGULAR_EXPRESSION "needs a GPU"
                       FAIL_REGULAR_EXPRESSION "Running 0 tests")
endforeach()
