td_library(td_products)
target_link_libraries(td_products PUBLIC td_rewrite PRIVATE td_lowering td_codegen)
