# Only libcurl's headers are used: curl_library.cc loads it when it is first needed.
find_package(CURL REQUIRED)
find_library(PUGIXML_LIBRARY NAMES libpugixml.a pugixml REQUIRED)

dsec_folder(store USES os LIBRARIES ${PUGIXML_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(dsec_store SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
