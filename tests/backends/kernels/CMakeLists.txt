# Stand-ins for generated code, which the tests find beside themselves. They are compiled by hand
# because sanitizers must not instrument them.
set(folder ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/test_kernels)
file(MAKE_DIRECTORY ${folder})
configure_file(kernels.ptx ${folder}/kernels.ptx COPYONLY)
configure_file(${PROJECT_SOURCE_DIR}/examples/custom_kernel/rms_norm.hlo ${folder} COPYONLY)
foreach(name kernels forbidden_call)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${name}.c)
  add_custom_command(OUTPUT ${folder}/${name}.o DEPENDS ${source}
                     COMMAND ${CMAKE_C_COMPILER} -O1 -fPIC -fno-stack-protector -c ${source}
                             -o ${folder}/${name}.o)
endforeach()
add_custom_target(td_test_kernel_files DEPENDS ${folder}/kernels.o ${folder}/forbidden_call.o)
