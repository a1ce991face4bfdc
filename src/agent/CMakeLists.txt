# The server uses protocol/ alone; the tests use the rest.
dsec_folder(agent USES os EXCLUDE "/main\\.cc$")

# The agent runs in any image, so it is static. It compiles its own copy of base/ and os/, which
# keeps sanitizers and shared libraries out of it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc ${PROJECT_SOURCE_DIR}/src/os/*.cc)
add_executable(dsec-agent ${sources} ../base/error.cc ../base/text.cc)
# This regroups dsec_agent too, whose files are among its own.
dsec_join(dsec-agent)
set_target_properties(dsec-agent PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
foreach(folder base os agent)
  target_include_directories(dsec-agent PRIVATE ${CMAKE_BINARY_DIR}/include/${folder})
endforeach()
target_compile_options(dsec-agent PRIVATE -Os -fPIE -ffunction-sections -fdata-sections)
target_link_options(dsec-agent PRIVATE -static-pie -s -Wl,--gc-sections)

# The agent carries the Python zygote's text.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS fncall/zygote.py)
file(READ fncall/zygote.py zygote)
file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/include/agent/zygote.py.inc
  CONTENT "R\"python(@zygote@)python\"" @ONLY)
