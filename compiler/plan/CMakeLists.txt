td_library(td_plan PRECOMPILE <bit>)
target_link_libraries(td_plan PUBLIC td_rewrite PRIVATE td_codegen td_lowering)
