# The small libraries: the system's where it has them, else a pinned release, which needs no root.

include(FetchContent)

macro(braid_fetch package repository tag)
  message(STATUS "Downloading ${package} ${tag} from github.com/${repository}")
  FetchContent_Declare(${package} SYSTEM GIT_REPOSITORY https://github.com/${repository}.git
                       GIT_TAG ${tag} GIT_SHALLOW ON ${ARGN})
  FetchContent_MakeAvailable(${package})
endmacro()

macro(braid_find_or_fetch package least_version repository tag)
  find_package(${package} ${least_version} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    braid_fetch(${package} ${repository} ${tag})
  endif()
endmacro()

set(JSON_Install ON) # the public headers need it
braid_find_or_fetch(nlohmann_json 3.10 nlohmann/json v3.11.3)
braid_find_or_fetch(cxxopts 3.0 jarro2783/cxxopts v3.2.1)

# Debian and Ubuntu build cpp-httplib as a shared library, and describe it to pkg-config alone.
find_package(httplib CONFIG QUIET)
find_package(PkgConfig QUIET)
if(NOT httplib_FOUND AND PKG_CONFIG_FOUND)
  pkg_check_modules(system_httplib QUIET IMPORTED_TARGET cpp-httplib>=0.11)
endif()
if(system_httplib_FOUND AND NOT httplib_FOUND)
  add_library(httplib::httplib ALIAS PkgConfig::system_httplib)
  set(BRAID_HTTPLIB_LIBRARIES ${system_httplib_LINK_LIBRARIES})
else()
  foreach(extra OPENSSL ZLIB BROTLI ZSTD)
    set(HTTPLIB_USE_${extra}_IF_AVAILABLE OFF)
  endforeach()
  set(HTTPLIB_INSTALL OFF)
  braid_find_or_fetch(httplib "" yhirose/cpp-httplib v0.43.2)
  if(httplib_FOUND)
    set(BRAID_HTTPLIB_LIBRARIES httplib::httplib)
  endif()
endif()

# Only its header is used.
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  braid_fetch(xxhash Cyan4973/xxHash v0.8.3)
  set(XXHASH_INCLUDE_DIR "${xxhash_SOURCE_DIR}")
endif()

# Headers too, which `pip install nvidia-cudnn-frontend` leaves beside torch.
if(BRAID_WITH_CUDA)
  file(GLOB own_packages "${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages")
  if(SKBUILD) # pip has put them among the build's own packages
    set(locate "from importlib.metadata import distribution as d; print(d('nvidia-cudnn-frontend').locate_file(''))")
    execute_process(COMMAND "${Python_EXECUTABLE}" -c "${locate}" OUTPUT_VARIABLE own_packages
                    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${own_packages} "${LIBTORCH_ROOT}/.."
            PATH_SUFFIXES include)
  if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
    braid_fetch(cudnn_frontend NVIDIA/cudnn-frontend v1.18.0 SOURCE_SUBDIR include)
    set(CUDNN_FRONTEND_INCLUDE_DIR "${cudnn_frontend_SOURCE_DIR}/include")
  endif()
  target_include_directories(LibTorch::cuda INTERFACE "${CUDNN_FRONTEND_INCLUDE_DIR}")
endif()

if(BRAID_TESTS)
  set(INSTALL_GTEST OFF)
  braid_find_or_fetch(GTest 1.11 google/googletest v1.15.2)
endif()
find_package(Threads REQUIRED)
