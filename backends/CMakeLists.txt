foreach(folder runtime cpu null)
  td_add_folder(${folder})
endforeach()

td_library(td_backends)
target_link_libraries(td_backends PUBLIC td_core PRIVATE td_backend_cpu td_backend_null)
