find_library(CARES_LIBRARY cares REQUIRED)
dsec_folder(network USES http store image agent LIBRARIES OpenSSL::SSL ${CARES_LIBRARY})
# GCC 12 misreads the allocator of Asio's coroutine frames, and the move of an empty optional.
target_compile_options(dsec_network PRIVATE -Wno-mismatched-new-delete -Wno-maybe-uninitialized)

# The binary carries the script that reads the node's package settings, as a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS package_settings.sh)
file(READ package_settings.sh script)
file(CONFIGURE OUTPUT package_settings.sh.inc CONTENT "R\"script(@script@)script\"\n" @ONLY)
target_include_directories(dsec_network PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
