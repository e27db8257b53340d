/* A library of one custom kernel for the CPU: y = x * gain / sqrt(mean(x^2) + epsilon), by rows.
 *   cc -O2 -shared -fPIC rms_norm.c -o rms_norm.so -lm
 *   tensord --kernel-library rms_norm.so */
#include <math.h>
#include <tensord/kernel_abi.h>

TENSORD_KERNEL_TABLE = {
    {.name = "rms_norm",
     .signature = "f32[*,m,n], f32[*,n] -> f32[*,m,n]",
     .scalars = "f32 epsilon",
     .conditions = "n > 0",
     .grid = "m, batch_count"},
    {.name = ""},
};

/* A task is one row of one item of the batch. */
TENSORD_KERNEL_EXPORT void rms_norm(const TensordKernelArguments* arguments, int64_t first_task,
                                    int64_t end_task) {
  const TensordTensor* input = &arguments->tensors[0];
  const int32_t width = input->lengths[1];
  for (int64_t task = first_task; task < end_task; ++task) {
    const int64_t item = task / input->lengths[0];
    const int64_t row = task % input->lengths[0] * input->strides[0];
    const float* x = (float*)tensord_batch_item(arguments, 0, item, sizeof(float)) + row;
    const float* gain = (float*)tensord_batch_item(arguments, 1, item, sizeof(float));
    float* y = (float*)tensord_batch_item(arguments, 2, item, sizeof(float)) + row;

    float squares = 0;
    for (int32_t i = 0; i < width; ++i) squares += x[i] * x[i];
    const float scale = 1 / sqrtf(squares / (float)width + arguments->scalars[0].f32);
    for (int32_t i = 0; i < width; ++i) y[i] = x[i] * gain[i] * scale;
  }
}
