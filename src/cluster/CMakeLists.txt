dsec_folder(cluster USES node http LIBRARIES Boost::json)
# GCC 12 misreads the allocator of Asio's coroutine frames, and the move of an empty optional.
target_compile_options(dsec_cluster PRIVATE -Wno-mismatched-new-delete -Wno-maybe-uninitialized)
