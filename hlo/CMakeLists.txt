# td_hlo is the IR, its readers and its printer. The readers in the sub-folders link td_hlo in turn:
# CMake allows such a cycle among static libraries.
td_library(td_hlo)
target_link_libraries(td_hlo PUBLIC td_core)

foreach(folder text stablehlo interpreter)
  td_add_folder(${folder})
endforeach()
foreach(reader td_hlo_text td_stablehlo)
  if(TARGET ${reader})
    target_link_libraries(td_hlo PRIVATE ${reader})
  endif()
endforeach()

if(TENSORD_BUILD_TESTS)
  td_add_folder(operations_doc)
endif()
