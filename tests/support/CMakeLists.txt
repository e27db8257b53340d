td_library(td_test_support)
target_link_libraries(td_test_support PUBLIC td_hlo td_interpreter GTest::gmock)
