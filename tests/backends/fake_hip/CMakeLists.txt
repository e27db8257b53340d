# It has the real library's name, so the back end finds it already loaded.
add_library(td_fake_hip SHARED fake_hip.cc fake_gpu.cc)
set_target_properties(td_fake_hip PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 7)
target_include_directories(td_fake_hip SYSTEM PRIVATE ${ROCM_INCLUDE_DIR})
target_include_directories(td_fake_hip PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/core/include)
target_compile_definitions(td_fake_hip PRIVATE __HIP_PLATFORM_AMD__ INTERFACE TENSORD_WITH_FAKE_HIP)
