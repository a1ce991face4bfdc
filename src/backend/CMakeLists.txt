dsec_folder(backend USES async agent image LIBRARIES seccomp yaml-cpp Boost::json
  EXCLUDE "/memory_library\\.cc$")
# GCC 12 misreads the allocator of Asio's coroutine frames.
target_compile_options(dsec_backend PRIVATE -Wno-mismatched-new-delete)

add_dependencies(dsec_backend dsec-agent)
set(agent ${CMAKE_BINARY_DIR}/src/agent/dsec-agent)
# ccache cannot see a file that the assembler includes, and skips sources that say .incbin.
set_source_files_properties(container/agent_binary.cc PROPERTIES
  COMPILE_DEFINITIONS "DSEC_AGENT_FILE=\"${agent}\""
  OBJECT_DEPENDS ${agent})

# QEMU loads this library, so it has no sanitizers and needs only the C library.
add_library(dsec-memory MODULE vm/memory_library.cc)
set_target_properties(dsec-memory PROPERTIES PREFIX "")
target_link_options(dsec-memory PRIVATE -s -Wl,--as-needed)
add_dependencies(dsec_backend dsec-memory)
set(memory_library ${CMAKE_CURRENT_BINARY_DIR}/dsec-memory.so)
set_source_files_properties(vm/qemu/qemu.cc PROPERTIES
  COMPILE_DEFINITIONS "DSEC_MEMORY_LIBRARY=\"${memory_library}\""
  OBJECT_DEPENDS ${memory_library})

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS vm/kernel_recipe.sh)
file(READ vm/kernel_recipe.sh recipe)
file(CONFIGURE OUTPUT kernel_recipe.sh.inc CONTENT "R\"recipe(@recipe@)recipe\"\n" @ONLY)
target_include_directories(dsec_backend PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
