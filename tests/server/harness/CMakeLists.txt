td_library(td_harness)
target_link_libraries(td_harness PUBLIC td_proto)
add_dependencies(td_harness tensord)
