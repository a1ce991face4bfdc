cmake_minimum_required(VERSION 3.22)
project(dsec VERSION 0.1.0 LANGUAGES CXX)

option(DSEC_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(DSEC_JOIN "Compile files in batches: faster from cold, slower after one edit" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG -D_FORTIFY_SOURCE=2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fstack-protector-strong)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED COMPONENTS json)
find_package(spdlog REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(LibArchive REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(GTest REQUIRED)

include(cmake/folders.cmake)

# Each folder may include only folders above it in this list.
foreach(folder base os async http store image agent cache network backend trajectory audit auth node cluster api cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${folder}/CMakeLists.txt)
    add_subdirectory(src/${folder})
  endif()
endforeach()

add_subdirectory(bench/simulator)

# `dsec demo` looks for its files in ../share/dsec, as a package has them.
set(share ${CMAKE_BINARY_DIR}/share/dsec/examples)
file(MAKE_DIRECTORY ${share})
file(RELATIVE_PATH demo ${share} ${PROJECT_SOURCE_DIR}/examples/demo)
file(CREATE_LINK ${demo} ${share}/demo SYMBOLIC)

# scripts/fuzz builds these with Clang. The target gives clang-tidy their flags.
file(GLOB fuzzers tests/fuzz/*.cc)
add_library(fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzzers})
target_link_libraries(fuzzers PRIVATE dsec_agent dsec_http dsec_network)
