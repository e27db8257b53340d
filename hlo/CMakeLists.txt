td_library(td_ir FOLDERS ir verify builder)
target_link_libraries(td_ir PUBLIC td_core)
td_library(td_hlo_text FOLDERS import/text)
target_link_libraries(td_hlo_text PUBLIC td_ir)
td_library(td_stablehlo FOLDERS import/stablehlo)
target_link_libraries(td_stablehlo PUBLIC td_ir)
# The IR with all its readers.
td_library(td_hlo FOLDERS import)
target_link_libraries(td_hlo PUBLIC td_hlo_text td_stablehlo)

td_add_folder(interpreter)
if(TENSORD_BUILD_TESTS)
  td_add_folder(operations_doc)
endif()
