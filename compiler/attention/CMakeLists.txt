td_library(td_attention PRECOMPILE <bit>)
target_link_libraries(td_attention PUBLIC td_index td_rewrite PRIVATE td_expanders td_passes td_lowering td_schedule)
