find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS SSL)
find_library(GRPC_REFLECTION_LIBRARY grpc++_reflection REQUIRED)

td_library(td_daemon)
target_link_libraries(td_daemon PUBLIC td_server PRIVATE CLI11::CLI11 PkgConfig::grpcpp
                      absl::cleanup absl::synchronization OpenSSL::SSL PkgConfig::prometheus
                      ${GRPC_REFLECTION_LIBRARY})
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0)
# It needs the kernel's <linux/tcp.h>, which clashes with the C library's <netinet/tcp.h>.
set_source_files_properties(receive_meter.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(tensord main.cc)
target_link_libraries(tensord PRIVATE td_daemon td_compile_worker)

# gRPC serves health without its descriptors, so tools that rely on reflection could not call it.
find_package(Protobuf REQUIRED)
find_path(GRPC_PROTO_FOLDER grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)
set(health ${CMAKE_CURRENT_BINARY_DIR}/grpc/health/v1/health.pb)
add_custom_command(
  OUTPUT ${health}.h ${health}.cc
  COMMAND protobuf::protoc -I ${GRPC_PROTO_FOLDER} --cpp_out=. grpc/health/v1/health.proto)
add_library(td_health_descriptors OBJECT ${health}.cc)
target_include_directories(td_health_descriptors SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(td_health_descriptors PRIVATE protobuf::libprotobuf)
target_link_libraries(tensord PRIVATE td_health_descriptors)
