find_package(CLI11 REQUIRED)
find_library(GRPC_REFLECTION_LIBRARY grpc++_reflection REQUIRED)

td_library(td_daemon)
target_link_libraries(td_daemon PUBLIC td_server PRIVATE CLI11::CLI11 PkgConfig::grpcpp
                      ${GRPC_REFLECTION_LIBRARY})
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(tensord main.cc)
target_link_libraries(tensord PRIVATE td_daemon td_compile_worker)
