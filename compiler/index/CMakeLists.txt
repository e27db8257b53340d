td_library(td_index)
target_link_libraries(td_index PUBLIC td_hlo absl::inlined_vector)
