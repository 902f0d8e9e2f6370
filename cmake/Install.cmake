# What `cmake --install` and a wheel hold. No file names the prefix, so it can be moved.

include(CMakePackageConfigHelpers)

set(BRAID_TORCH_LIBRARY libtorch_cpu.so)
set(BRAID_TORCH_TEXT "LibTorch ${LIBTORCH_VERSION}")
if(BRAID_WITH_CUDA)
  set(BRAID_TORCH_LIBRARY libtorch_cuda.so)
  string(APPEND BRAID_TORCH_TEXT " for CUDA ${CUDAToolkit_VERSION_MAJOR}")
endif()

# bin/ has scripts that check LibTorch, since the loader would stop the programs before they could.
install(TARGETS braid braidrun DESTINATION libexec/braid)
if(NOT SKBUILD) # a wheel is given its environment's torch
  set(BRAID_USUAL_TORCH "${LIBTORCH_ROOT}")
  set_target_properties(braid braidrun PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
string(REPLACE "'" "'\\''" BRAID_QUOTED_TORCH "${BRAID_USUAL_TORCH}")
foreach(program braid braidrun)
  configure_file(cmake/start.sh.in start/${program} @ONLY)
  install(PROGRAMS "${PROJECT_BINARY_DIR}/start/${program}" DESTINATION bin)
endforeach()

install(DIRECTORY configs docs examples DESTINATION share/braid)
install(FILES CONTRIBUTING.md LICENSE README.md DESTINATION share/braid)
install(PROGRAMS scripts/prepare_data.py scripts/follow_wandb.py DESTINATION share/braid/scripts)
install(FILES scripts/hf_helper.py scripts/requirements.txt DESTINATION share/braid/scripts)
install(DIRECTORY scripts/preparing DESTINATION share/braid/scripts PATTERN __pycache__ EXCLUDE)
if(NOT SKBUILD) # a wheel has no links
  file(CREATE_LINK ../share/braid/scripts/prepare_data.py "${PROJECT_BINARY_DIR}/start/prepare_data.py" SYMBOLIC)
  install(FILES "${PROJECT_BINARY_DIR}/start/prepare_data.py" DESTINATION bin)
endif()

# The library is braid_api and all that it uses.
set(libraries braid_api)
set(exported "")
while(libraries)
  list(POP_FRONT libraries library)
  list(APPEND exported ${library})
  get_target_property(used ${library} LINK_LIBRARIES)
  list(FILTER used INCLUDE REGEX "^braid_")
  list(APPEND libraries ${used})
  list(REMOVE_ITEM libraries ${exported})
endwhile()
install(TARGETS ${exported} EXPORT Braid DESTINATION lib)
install(EXPORT Braid NAMESPACE Braid:: FILE BraidTargets.cmake DESTINATION lib/cmake/Braid)
install(CODE "set(source_dir [[${PROJECT_SOURCE_DIR}]])")
install(SCRIPT cmake/InstallHeaders.cmake)

if(BRAID_WITH_CUDA)
  foreach(what LINK_LIBRARIES LINK_OPTIONS)
    get_target_property(items LibTorch::cuda INTERFACE_${what})
    list(REMOVE_ITEM items CUDA::toolkit items-NOTFOUND)
    get_filename_component(beside_torch "${LIBTORCH_ROOT}" DIRECTORY)
    string(REPLACE "${LIBTORCH_ROOT}/" "\${LIBTORCH_ROOT}/" items "${items}")
    string(REPLACE "${beside_torch}/nvidia/" "\${LIBTORCH_ROOT}/../nvidia/" BRAID_CUDA_${what} "${items}")
  endforeach()
endif()
configure_file(cmake/BraidConfig.cmake.in BraidConfig.cmake @ONLY)
write_basic_package_version_file(BraidConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/LibTorch.cmake "${PROJECT_BINARY_DIR}/BraidConfig.cmake"
              "${PROJECT_BINARY_DIR}/BraidConfigVersion.cmake" DESTINATION lib/cmake/Braid)
