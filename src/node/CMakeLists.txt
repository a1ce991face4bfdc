dsec_folder(node USES backend image LIBRARIES SQLite::SQLite3)
# GCC 12 misreads the allocator of Asio's coroutine frames.
target_compile_options(dsec_node PRIVATE -Wno-mismatched-new-delete)
