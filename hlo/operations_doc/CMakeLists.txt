add_executable(operations_doc main.cc)
target_link_libraries(operations_doc PRIVATE td_hlo)
