td_library(td_backend_runtime)
target_link_libraries(td_backend_runtime PUBLIC td_core absl::inlined_vector absl::function_ref
                      PRIVATE ${CMAKE_DL_LIBS})
