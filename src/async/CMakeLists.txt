dsec_folder(async USES os LIBRARIES Boost::headers)
target_compile_definitions(dsec_async PUBLIC BOOST_ASIO_SEPARATE_COMPILATION)
