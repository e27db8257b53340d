td_library(td_hlo_text)
target_link_libraries(td_hlo_text PUBLIC td_hlo)
