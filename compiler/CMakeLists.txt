add_library(td_rewrite STATIC rewrite.cc)
target_link_libraries(td_rewrite PUBLIC td_hlo)

td_add_folder(expanders)
