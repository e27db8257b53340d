# Recorded operations. They implement part of the public classes, so their objects join td_client.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(td_graph OBJECT ${sources})
target_link_libraries(td_graph PUBLIC td_host td_hlo td_proto absl::inlined_vector)
target_link_libraries(td_client PRIVATE td_graph)
td_compile_together(td_graph 8)
