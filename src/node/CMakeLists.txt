dsec_folder(node USES http auth audit backend cache network trajectory LIBRARIES SQLite::SQLite3)
# GCC 12 misreads the allocator of Asio's coroutine frames, and the move of an empty optional.
target_compile_options(dsec_node PRIVATE -Wno-mismatched-new-delete -Wno-maybe-uninitialized)
