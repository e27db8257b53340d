td_library(td_fusion)
target_link_libraries(td_fusion PUBLIC td_index td_rewrite)
