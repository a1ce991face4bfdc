dsec_folder(backend USES async agent LIBRARIES seccomp yaml-cpp)
# GCC 12 misreads the allocator of Asio's coroutine frames.
set_source_files_properties(fncall/worker_link.cc PROPERTIES COMPILE_OPTIONS -Wno-mismatched-new-delete)

add_dependencies(dsec_backend dsec-agent)
set(agent ${CMAKE_BINARY_DIR}/src/agent/dsec-agent)
# ccache cannot see a file that the assembler includes, and skips sources that say .incbin.
set_source_files_properties(container/agent_binary.cc PROPERTIES
  COMPILE_DEFINITIONS "DSEC_AGENT_FILE=\"${agent}\""
  OBJECT_DEPENDS ${agent})
