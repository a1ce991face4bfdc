dsec_folder(api USES node http LIBRARIES Boost::json)
# GCC 12 misreads the allocator of Asio's coroutine frames.
target_compile_options(dsec_api PRIVATE -Wno-mismatched-new-delete)
