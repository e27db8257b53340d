td_test(stablehlo_test td_test_support)
target_compile_definitions(stablehlo_test
                           PRIVATE ARTIFACTS="${CMAKE_CURRENT_SOURCE_DIR}/artifacts/")
