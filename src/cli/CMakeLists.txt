dsec_folder(cli USES http store api LIBRARIES tomlplusplus::tomlplusplus Boost::json LibArchive::LibArchive EXCLUDE "/main\\.cc$")

add_executable(dsec main.cc)
target_link_libraries(dsec PRIVATE dsec_cli)
# It only reads the command line, and optimising CLI11 is slow.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")
