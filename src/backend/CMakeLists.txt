dsec_folder(backend USES async agent LIBRARIES seccomp)

add_dependencies(dsec_backend dsec-agent)
set(agent ${CMAKE_BINARY_DIR}/src/agent/dsec-agent)
# ccache cannot see a file that the assembler includes, and skips sources that say .incbin.
set_source_files_properties(container/agent_binary.cc PROPERTIES
  COMPILE_DEFINITIONS "DSEC_AGENT_FILE=\"${agent}\""
  OBJECT_DEPENDS ${agent})
