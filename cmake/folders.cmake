# How a folder of src/ becomes a library, and its folder of tests/ a test program.

# Settings for everything that runs on the host. The static agent goes without them.
add_library(dsec_host_options INTERFACE)
find_program(MOLD mold)
if(MOLD)
  target_link_options(dsec_host_options INTERFACE -fuse-ld=mold)
endif()
if(DSEC_SANITIZE)
  # The checks that are left out take a quarter of the build's time. ASan reports a null pointer or
  # a freed object anyway, and the fuzzers check alignment.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=null,vptr,alignment
    -fno-sanitize-recover=all)
  target_compile_options(dsec_host_options INTERFACE ${sanitizers} -g1)
  target_link_options(dsec_host_options INTERFACE ${sanitizers})
endif()

add_custom_target(unit_tests)

# Compiles a target's files in batches, which takes a third of the time. A file that has flags of
# its own is left out by CMake.
function(dsec_join target)
  if(NOT DSEC_JOIN)
    return()
  endif()
  # The sanitizers' build is seldom repeated after one edit.
  set(size 12)
  if(DSEC_SANITIZE)
    set(size 30)
  endif()
  get_target_property(sources ${target} SOURCES)
  execute_process(COMMAND python3 ${PROJECT_SOURCE_DIR}/scripts/batches.py ${size} ${sources}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} OUTPUT_VARIABLE batches COMMAND_ERROR_IS_FATAL ANY)
  foreach(source batch IN ZIP_LISTS sources batches)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${batch})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes each joined file for a header.
  target_compile_options(${target} PRIVATE -Wno-subobject-linkage)
endfunction()

# dsec_folder(NAME [USES folder...] [LIBRARIES library...] [EXCLUDE regex])
#
# Makes the library dsec_NAME. Its headers are reached through a link of its own, so including
# a folder that is not in USES fails the build. tests/NAME/*.cc, if any, become NAME_test.
function(dsec_folder name)
  cmake_parse_arguments(ARG "" "EXCLUDE" "USES;LIBRARIES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*.cc)
  if(ARG_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${ARG_EXCLUDE})
  endif()
  set(include_root ${CMAKE_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${name} SYMBOLIC)
  list(TRANSFORM ARG_USES PREPEND dsec_)

  add_library(dsec_${name} STATIC ${sources})
  dsec_join(dsec_${name})
  target_include_directories(dsec_${name} PUBLIC ${include_root})
  target_link_libraries(dsec_${name} PUBLIC dsec_host_options ${ARG_USES} ${ARG_LIBRARIES})

  file(GLOB tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*.cc)
  if(tests)
    add_executable(${name}_test EXCLUDE_FROM_ALL ${tests})
    dsec_join(${name}_test)
    target_compile_options(${name}_test PRIVATE -O0 -U_FORTIFY_SOURCE)
    target_link_libraries(${name}_test PRIVATE dsec_${name} GTest::gmock_main rapidcheck)
    set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
    add_dependencies(unit_tests ${name}_test)
  endif()
endfunction()
