# Free of LibTorch.
braid_library(braid_schedules
  pipeline/compute_order.cpp pipeline/schedule.cpp pipeline/stage_partition.cpp
  USES braid_utils)

file(GLOB sources CONFIGURE_DEPENDS *.cpp averaging/*.cpp context/*.cpp data/*.cpp expert/*.cpp tensor/*.cpp)
braid_library(braid_parallel ${sources}
  comm/c10d_transport.cpp comm/communicator.cpp comm/flight_recorder.cpp comm/gather.cpp
  comm/gloo.cpp comm/graph_segmenter.cpp comm/partitioned_tensor.cpp comm/topology.cpp
  pipeline/executor.cpp pipeline/module_layer.cpp pipeline/module_rng.cpp
  pipeline/p2p_communicator.cpp pipeline/stage.cpp
  USES braid_kernels braid_schedules
  CUDA comm/nccl.cpp
  NO_CUDA comm/nccl_absent.cpp)

# c10d's Gloo header includes these five, which no LibTorch ships. They are empty here, and
# comm/gloo.cpp declares the little that it needs of them.
foreach(header algorithm.h common/error.h context.h rendezvous/store.h transport/device.h)
  file(CONFIGURE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/empty/gloo/${header}" CONTENT "")
endforeach()
target_include_directories(braid_parallel PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/empty")
