td_add_folder(custom_kernel)

add_executable(train_mlp train_mlp.cc)
target_link_libraries(train_mlp PRIVATE tensord::client)
add_test(NAME train_mlp COMMAND train_mlp)
set_tests_properties(train_mlp PROPERTIES ENVIRONMENT TENSORD_ADDRESS=local TIMEOUT 300)
