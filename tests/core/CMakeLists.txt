td_test(core_test td_core td_test_support)
