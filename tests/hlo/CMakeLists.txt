td_test(hlo_test td_hlo td_interpreter td_test_support)
td_add_folder(stablehlo)

add_test(NAME OperationsDoc.IsUpToDate
         COMMAND sh -c "\"$0\" | diff -u docs/operations.md -" $<TARGET_FILE:operations_doc>
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
