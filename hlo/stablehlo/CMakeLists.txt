td_library(td_stablehlo)
target_link_libraries(td_stablehlo PUBLIC td_hlo)
