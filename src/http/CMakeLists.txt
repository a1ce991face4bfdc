dsec_folder(http USES async LIBRARIES OpenSSL::SSL Boost::json)
# GCC 12 misreads the allocator of Asio's coroutine frames.
target_compile_options(dsec_http PRIVATE -Wno-mismatched-new-delete)
