td_library(td_passes PRECOMPILE <bit>)
target_link_libraries(td_passes PUBLIC td_index td_rewrite PRIVATE td_interpreter)
