add_executable(dsec-simulator EXCLUDE_FROM_ALL day.cc fleet.cc main.cc)
dsec_join(dsec-simulator)
target_link_libraries(dsec-simulator PRIVATE dsec_cluster)
