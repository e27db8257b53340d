td_library(td_expanders PRECOMPILE <complex>)
target_link_libraries(td_expanders PUBLIC td_hlo td_rewrite PRIVATE td_index)
