# The two libraries land in bin/custom_kernel, where tests/backends runs them.
set(folder ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/custom_kernel)
set(headers ${PROJECT_SOURCE_DIR}/core/include)
file(MAKE_DIRECTORY ${folder})

add_library(rms_norm_kernels MODULE rms_norm.c)
set_target_properties(rms_norm_kernels PROPERTIES PREFIX "" OUTPUT_NAME rms_norm
                      LIBRARY_OUTPUT_DIRECTORY ${folder})
target_include_directories(rms_norm_kernels PRIVATE ${headers})
target_link_libraries(rms_norm_kernels PRIVATE m)

find_program(NVCC_PROGRAM nvcc HINTS $ENV{CUDA_PATH} /usr/local/cuda PATH_SUFFIXES bin)
if(NVCC_PROGRAM)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/rms_norm.cu)
  add_custom_command(OUTPUT ${folder}/rms_norm.ptx DEPENDS ${source} ${headers}/tensord/kernel_abi.h
                     COMMAND ${NVCC_PROGRAM} -std=c++20 -ptx -I ${headers} ${source}
                             -o ${folder}/rms_norm.ptx)
  add_custom_target(rms_norm_ptx DEPENDS ${folder}/rms_norm.ptx)
  add_dependencies(rms_norm_kernels rms_norm_ptx)
endif()
