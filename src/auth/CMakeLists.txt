dsec_folder(auth USES async agent)
# GCC 12 misreads the allocator of Asio's coroutine frames, and the move of an empty optional.
target_compile_options(dsec_auth PRIVATE -Wno-mismatched-new-delete -Wno-maybe-uninitialized)
