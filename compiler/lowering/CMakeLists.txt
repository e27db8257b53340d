td_library(td_lowering PRECOMPILE <bit>)
target_link_libraries(td_lowering PUBLIC td_index td_rewrite PRIVATE td_schedule)
