# Free of LibTorch.
braid_library(braid_schedules
  pipeline/compute_order.cpp pipeline/schedule.cpp pipeline/stage_partition.cpp
  USES braid_utils)

braid_library(braid_parallel
  fp8_scales.cpp flight_recorder.cpp mesh.cpp parameter.cpp placement.cpp graph_segmenter.cpp topology.cpp
  averaging/compression.cpp averaging/part_container.cpp averaging/part_reducer.cpp
  averaging/handshake.cpp averaging/runner.cpp
  comm/c10d_transport.cpp comm/communicator.cpp comm/gather.cpp comm/gloo.cpp
  comm/partitioned_tensor.cpp
  context/context_shard.cpp context/ring_attention.cpp context/zigzag.cpp
  data/buckets.cpp data/distributed_data_parallel.cpp data/flat_layout.cpp data/module_state.cpp
  data/param_hashes.cpp data/fsdp_strategy.cpp data/tensor_replica_sync.cpp data/ddp_strategy.cpp
  expert/token_dispatcher.cpp expert/load.cpp expert/moe_layer.cpp expert/router.cpp expert/specs.cpp
  pipeline/p2p_communicator.cpp pipeline/executor.cpp pipeline/module_layer.cpp pipeline/module_rng.cpp
  pipeline/stage.cpp
  tensor/linear.cpp tensor/shared_kv_heads.cpp tensor/specs.cpp tensor/sequence_parallel_region.cpp tensor/vocab_parallel.cpp
  USES braid_kernels braid_schedules
  CUDA comm/nccl.cpp
  NO_CUDA comm/nccl_absent.cpp)

# c10d's Gloo header includes these five, which no LibTorch ships. They are empty here, and
# comm/gloo.cpp declares the little that it needs of them.
foreach(header algorithm.h common/error.h context.h rendezvous/store.h transport/device.h)
  file(CONFIGURE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/empty/gloo/${header}" CONTENT "")
endforeach()
target_include_directories(braid_parallel PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/empty")
