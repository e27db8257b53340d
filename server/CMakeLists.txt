find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-pull)

td_add_folder(compile)

td_library(td_server FOLDERS telemetry runtime session tenancy rpc
           PRECOMPILE <tensord/v1/tensord.pb.h> <condition_variable> <deque> <thread>)
target_link_libraries(td_server PUBLIC td_proto td_backends td_compile_service
                      PRIVATE absl::time spdlog::spdlog OpenSSL::Crypto PkgConfig::prometheus)

td_add_folder(daemon)
