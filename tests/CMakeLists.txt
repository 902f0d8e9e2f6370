# One program has most of them. Each line is compiled as one file, in parallel with the others.
set(groups
  "support/*.cpp"
  "utils/*.cpp optimizer/*.cpp tools/*.cpp"
  "kernels/*.cpp"
  "parallel/*.cpp parallel/averaging/*.cpp"
  "runtime/*.cpp"
  "runtime/bench/*.cpp runtime/data/*.cpp"
  "runtime/checkpoint/*.cpp runtime/hugging_face/*.cpp runtime/inference/*.cpp runtime/snapshot/*.cpp"
  "runtime/serve/*.cpp"
  "runtime/plan/*.cpp"
  "runtime/health/*.cpp runtime/http/*.cpp runtime/monitor/*.cpp"
  "runtime/bootstrap/*.cpp runtime/job/*.cpp runtime/launcher/*.cpp runtime/rpc/*.cpp fuzz/readers*.cpp"
  "runtime/config/*.cpp")

add_executable(braid_tests)
braid_set_options(braid_tests)
set_target_properties(braid_tests PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(group IN LISTS groups)
  separate_arguments(patterns UNIX_COMMAND "${group}")
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX
       "batcher_test|simulated_job|analyzer_test|replay|schedule_test")
  string(MAKE_C_IDENTIFIER "${group}" name)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
  target_sources(braid_tests PRIVATE ${sources})
endforeach()

# Looks to a program like a driver with one GPU.
add_library(fake_gpu_driver SHARED fake_gpu_driver.cpp)
set_target_properties(fake_gpu_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/fake_gpu_driver")

add_library(fake_nvml SHARED fake_nvml.cpp)
add_library(disk_faults SHARED disk_faults.cpp)
add_library(dropped_reduction SHARED dropped_reduction.cpp)
target_link_libraries(dropped_reduction PRIVATE LibTorch::cpu)

# These simulate millions of steps, so they are apart from the unoptimised templates of the rest.
braid_library(simulated_job support/simulated_job.cpp USES braid_health)
add_executable(straggler_tests runtime/health/straggler_analyzer_test.cpp
               runtime/health/experts_analyzer_test.cpp runtime/health/islands_analyzer_test.cpp)
add_executable(large_job large_job.cpp)
foreach(program straggler_tests large_job)
  braid_set_options(${program})
  target_link_libraries(${program} PRIVATE simulated_job braid_monitor)
endforeach()
target_link_libraries(straggler_tests PRIVATE GTest::gmock GTest::gtest_main)

# And so does this.
add_executable(schedule_tests parallel/schedule_test.cpp support/replay.cpp)
braid_set_options(schedule_tests)
target_compile_definitions(schedule_tests PRIVATE BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(schedule_tests PRIVATE braid_schedules GTest::gtest_main)

# This one has no LibTorch in it, which ThreadSanitizer could not see into.
add_executable(batcher_tests runtime/serve/batcher_test.cpp)
braid_set_options(batcher_tests)
target_link_libraries(batcher_tests PRIVATE GTest::gmock GTest::gtest_main Threads::Threads)
include(CheckCXXSourceRuns)
set(CMAKE_REQUIRED_FLAGS -fsanitize=thread)
check_cxx_source_runs("int main() {}" BRAID_THREAD_SANITIZER)
unset(CMAKE_REQUIRED_FLAGS)
if(BRAID_THREAD_SANITIZER AND NOT BRAID_SANITIZE)
  target_compile_options(batcher_tests PRIVATE -fsanitize=thread -O1 -g1)
  target_link_options(batcher_tests PRIVATE -fsanitize=thread)
elseif(NOT BRAID_SANITIZE)
  message(WARNING "ThreadSanitizer does not run here, so the batcher is tested without it")
endif()

foreach(program faulty_library_user feed_rate hidden_traffic stateful_library_user)
  add_executable(${program} ${program}.cpp)
  braid_set_options(${program})
  target_link_libraries(${program} PRIVATE Braid::braid)
endforeach()

# scripts/rehearse.py runs it.
file(GLOB sources CONFIGURE_DEPENDS rehearsal/*.cpp)
add_executable(rehearsal ${sources})
braid_set_options(rehearsal)
braid_optimize_lightly(rehearsal)
target_compile_definitions(rehearsal PRIVATE BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(rehearsal PRIVATE simulated_job braid_launcher braid_sources)

# scripts/fuzz builds it, with clang.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/fuzzer.cpp fuzz/readers.cpp)
braid_set_options(fuzzer)
target_compile_definitions(fuzzer PRIVATE BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(fuzzer PRIVATE braid_launcher braid_sources)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

# The tests build it against an installed Braid. This is for the linter.
add_executable(own_model EXCLUDE_FROM_ALL ../examples/own_model/main.cpp)
braid_set_options(own_model)
target_link_libraries(own_model PRIVATE Braid::braid)

# The time goes into the libraries, so optimising the tests themselves would only slow the build.
target_compile_options(braid_tests PRIVATE -O0)
# The linker keeps the first copy of each template, and that should be an optimised one.
foreach(library braid_kernels braid_parallel braid_checkpoint braid_utils)
  target_link_options(braid_tests PRIVATE
                      "LINKER:--whole-archive,$<TARGET_FILE:${library}>,--no-whole-archive")
endforeach()
target_compile_definitions(braid_tests PRIVATE BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(braid_tests PRIVATE braid_bench braid_launcher braid_serve braid_verify
                      braid_islands GTest::gmock GTest::gtest)
add_dependencies(braid_tests braid braidrun dropped_reduction fake_gpu_driver fake_nvml)

set(limit_s 600)
if(BRAID_SANITIZE)
  set(limit_s 2400)
endif()
math(EXPR shared_limit_s "3 * ${limit_s} / 2")
math(EXPR long_limit_s "3 * ${limit_s}")
if(DEFINED ENV{BRAID_LONG_SWEEPS})
  math(EXPR long_limit_s "5 * ${long_limit_s}")
endif()

# Loading LibTorch takes longer than most tests, so they share processes. Those of the programs are
# listed one by one, and so are those that need a GPU, so that each skip shows.
set(singly "Train.*:Verify.*:Braidrun.*:*/nccl:*/gpu")
set(optimizer_mixes "MuonMixes.*:Bf16MomentMixes.*")
foreach(entry "Sweep=Each/Sweep.*" "Gloo=*/gloo"
              "Mixes=Each/*Mixes.*/llama" "MoreMixes=Each/*Mixes.*-*/llama"
              "OptimizerMixes=${optimizer_mixes}" "DpoMixes=DpoMixes.*" "Pairwise=Pairwise.*"
              "InProcess=-${singly}:Pairwise.*:Each/Sweep.*:Each/*Mixes.*:${optimizer_mixes}:DpoMixes.*:*/gloo:Each/Kernel.*")
  string(REGEX MATCH "(.*)=(.*)" entry "${entry}")
  add_test(NAME ${CMAKE_MATCH_1} COMMAND braid_tests --gtest_filter=${CMAKE_MATCH_2})
  set_tests_properties(${CMAKE_MATCH_1} PROPERTIES TIMEOUT ${shared_limit_s} COST 100
                       FAIL_REGULAR_EXPRESSION "Running 0 tests")
endforeach()

# What is not labelled slow must pass within five minutes, on two cores.
set_tests_properties(Sweep Gloo Mixes MoreMixes OptimizerMixes DpoMixes Pairwise
                     PROPERTIES LABELS slow TIMEOUT ${long_limit_s})

include(GoogleTest)
set(long "Train.FiftyShortJobs*:Train.SixteenJobs*:Train.*OwnShare:Train.GoesFromOneLarge*")
gtest_discover_tests(braid_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 TEST_FILTER ${long}
                     PROPERTIES TIMEOUT ${limit_s} COST 100 LABELS slow)
gtest_discover_tests(braid_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES
                     TEST_FILTER ${singly}-${long} PROPERTIES TIMEOUT ${limit_s})
set(long "StragglerAnalyzer.NamesNobodyInAThousand*")
gtest_discover_tests(straggler_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 TEST_FILTER ${long}
                     PROPERTIES COST 100 LABELS slow)
foreach(program batcher_tests straggler_tests schedule_tests)
  gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES
                       TEST_FILTER -${long})
endforeach()

# The kernels' tests of one form share one too.
foreach(form reference cpu lockstep gpu_reference gpu)
  set(names "Each/Kernel.*/${form}_Float:Each/Kernel.*/${form}_BFloat16")
  add_test(NAME Kernels/${form} COMMAND braid_tests --gtest_filter=${names})
  set_tests_properties(Kernels/${form} PROPERTIES SKIP_REGULAR_EXPRESSION "needs a GPU"
                       FAIL_REGULAR_EXPRESSION "Running 0 tests")
endforeach()

# Whole jobs, with other people's clients and readers. A file is skipped if a package is missing.
find_program(BRAID_TEST_PYTHON python3 HINTS "${PROJECT_SOURCE_DIR}/.venv/bin" NO_CACHE)
file(GLOB job_tests CONFIGURE_DEPENDS jobs/test_*.py)
foreach(file IN LISTS job_tests)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "Jobs/\\1" name "${file}")
  add_test(NAME ${name} COMMAND "${BRAID_TEST_PYTHON}" -B -m pytest -q -p no:cacheprovider "${file}")
  set_tests_properties(${name} PROPERTIES TIMEOUT ${limit_s} COST 100
                       ENVIRONMENT "BRAID_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                       SKIP_REGULAR_EXPRESSION "No module named pytest;\n[0-9]+ skipped in ")
  if(name MATCHES "^Jobs/gpu_")
    set_tests_properties(${name} PROPERTIES LABELS "slow;simulated" TIMEOUT ${long_limit_s})
  elseif(NOT name MATCHES "^Jobs/(floors|manual|monitor|serve|real_models)$")
    set_tests_properties(${name} PROPERTIES LABELS slow)
  endif()
endforeach()
set_tests_properties(Jobs/gpu_training PROPERTIES COST 200) # the longest, so it starts first

# Its checks of the kernels' loads and stores are g++'s, and AddressSanitizer has the same hooks.
if(BRAID_WITH_CUDA AND CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT BRAID_SANITIZE)
  add_subdirectory(simulated_gpu)
endif()
