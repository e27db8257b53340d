td_library(td_interpreter)
target_link_libraries(td_interpreter PUBLIC td_ir)
