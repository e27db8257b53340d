add_library(td_faulty_disk MODULE faulty_disk.cc)
target_link_libraries(td_faulty_disk PRIVATE ${CMAKE_DL_LIBS})
