dsec_folder(base LIBRARIES spdlog::spdlog OpenSSL::Crypto Threads::Threads)
target_compile_definitions(dsec_base PUBLIC DSEC_VERSION="${PROJECT_VERSION}")
