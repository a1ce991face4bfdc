find_package(ZLIB REQUIRED)
find_package(LibLZMA REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)

dsec_folder(image USES store
  LIBRARIES Boost::json LibArchive::LibArchive ZLIB::ZLIB LibLZMA::LibLZMA ${ZSTD_LIBRARY})

# The binary carries the recipe of the base image, as a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS base_image.sh)
file(READ base_image.sh recipe)
file(CONFIGURE OUTPUT base_image.sh.inc CONTENT "R\"recipe(@recipe@)recipe\"\n" @ONLY)
target_include_directories(dsec_image PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
