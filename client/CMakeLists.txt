td_library(td_client PRECOMPILE <tensord/v1/tensord.pb.h> <condition_variable> <deque> <thread>)
add_library(tensord::client ALIAS td_client)
set_target_properties(td_client PROPERTIES OUTPUT_NAME tensord)
target_include_directories(td_client PUBLIC include)
target_link_libraries(td_client PUBLIC td_core PRIVATE td_proto PkgConfig::grpcpp absl::time)

td_add_folder(cli)
