td_library(td_client FOLDERS link bulk discovery remote api
           PRECOMPILE <tensord/v1/tensord.pb.h> <condition_variable> <deque> <thread>)
target_include_directories(td_client PUBLIC include)
target_link_libraries(td_client PUBLIC td_core PRIVATE td_proto PkgConfig::grpcpp absl::time)

td_add_folder(host)
td_add_folder(graph)
if(TENSORD_BUILD_CLI)
  td_add_folder(cli)
endif()
if(PROJECT_IS_TOP_LEVEL)
  td_add_folder(pjrt)
endif()

if(TENSORD_BUILD_TORCH)
  td_add_folder(torch)
endif()

include(SharedLibrary)  # Last, when every part of td_client is known.
