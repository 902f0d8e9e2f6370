braid_library(braid_optimizer
  distributed_optimizer.cpp learning_rate.cpp norms.cpp outer_optimizer.cpp
  USES braid_parallel)
