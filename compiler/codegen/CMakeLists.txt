td_library(td_codegen PRECOMPILE <llvm/IR/IRBuilder.h> <llvm/IR/Module.h>)
target_link_libraries(td_codegen PUBLIC td_schedule)
td_link_llvm(td_codegen Passes IRReader Linker nativecodegen NVPTX AMDGPU)
