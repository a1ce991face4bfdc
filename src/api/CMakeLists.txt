dsec_folder(api USES cluster http LIBRARIES Boost::json prometheus-cpp-core)
# GCC 12 misreads the allocator of Asio's coroutine frames, and the move of an empty optional.
target_compile_options(dsec_api PRIVATE -Wno-mismatched-new-delete -Wno-maybe-uninitialized)

# The binary carries the console's files, and xterm.js as Debian's node-xterm has it.
set(DSEC_XTERM /usr/share/nodejs/xterm CACHE PATH "The folder of xterm.js 3, with its lib/")
file(GLOB xterm CONFIGURE_DEPENDS ${DSEC_XTERM}/lib/public/Terminal.js)
if(NOT xterm)
  message(WARNING "${DSEC_XTERM} has no xterm.js 3, so the console will have no terminal")
endif()
file(GLOB web CONFIGURE_DEPENDS console/web/*)
set(embed ${PROJECT_SOURCE_DIR}/scripts/embed_console.py)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/console_files.cc)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${embed} ${web} ${xterm})
execute_process(COMMAND python3 ${embed} ${CMAKE_CURRENT_SOURCE_DIR}/console/web ${DSEC_XTERM} ${embedded}.new
  COMMAND_ERROR_IS_FATAL ANY)
file(COPY_FILE ${embedded}.new ${embedded} ONLY_IF_DIFFERENT)
target_sources(dsec_api PRIVATE ${embedded})
