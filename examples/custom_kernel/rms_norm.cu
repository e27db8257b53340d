// The kernel of rms_norm.c, for CUDA.
//   nvcc -std=c++20 -ptx rms_norm.cu -o rms_norm.ptx
//   tensord --kernel-library rms_norm.ptx
#include <tensord/kernel_abi.h>

TENSORD_KERNEL_TABLE = {
    {.name = "rms_norm",
     .signature = "f32[*,m,n], f32[*,n] -> f32[*,m,n]",
     .scalars = "f32 epsilon",
     .conditions = "n > 0",
     .grid = "m, batch_count",
     .block = "32"},
    {.name = ""},
};

// A block is one warp, and takes one row of one item of the batch.
extern "C" __global__ void rms_norm(TensordKernelArguments arguments) {
  const int32_t width = arguments.tensors[0].lengths[1];
  const int64_t row = blockIdx.x * arguments.tensors[0].strides[0];
  const auto item = [&](int tensor) {
    return static_cast<float*>(tensord_batch_item(&arguments, tensor, blockIdx.y, sizeof(float)));
  };
  const float* x = item(0) + row;
  const float* gain = item(1);
  float* y = item(2) + row;

  float squares = 0;
  for (int64_t i = threadIdx.x; i < width; i += 32) squares += x[i] * x[i];
  for (int lanes = 16; lanes > 0; lanes /= 2) squares += __shfl_xor_sync(~0U, squares, lanes);
  const float scale = rsqrtf(squares / width + arguments.scalars[0].f32);
  for (int64_t i = threadIdx.x; i < width; i += 32) y[i] = x[i] * gain[i] * scale;
}
