td_test(core_test td_core td_test_support)
target_compile_definitions(core_test PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
