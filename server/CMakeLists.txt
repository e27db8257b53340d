td_add_folder(compile)

td_library(td_server PRECOMPILE <tensord/v1/tensord.pb.h> <condition_variable> <deque> <thread>)
target_link_libraries(td_server PUBLIC td_proto td_backends td_compile_service
                      PRIVATE absl::time spdlog::spdlog)

td_add_folder(daemon)
