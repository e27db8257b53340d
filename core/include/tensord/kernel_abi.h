/* What a library of custom kernels needs: the table that describes its kernels, and the block of
 * arguments that each one takes. For C11, C++, CUDA and HIP. See docs/custom-kernels.md. */
#ifndef TENSORD_KERNEL_ABI_H
#define TENSORD_KERNEL_ABI_H

/* NOLINTBEGIN: this is C. */
#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#define TENSORD_MAX_TENSORS 16
#define TENSORD_MAX_RANK 6
#define TENSORD_MAX_SCALARS 16

/* One item of a batch. Strides are in elements. Entries beyond the rank are zero. */
typedef struct TensordTensor {
  void* data;
  int32_t lengths[TENSORD_MAX_RANK];
  int64_t strides[TENSORD_MAX_RANK];
} TensordTensor;

typedef union TensordScalar {
  float f32;
  int32_t i32;
  uint32_t u32;
  double f64;
} TensordScalar;

/* Unused entries are zero. */
typedef struct TensordKernelArguments {
  TensordTensor tensors[TENSORD_MAX_TENSORS]; /* Operands, which are read-only, then results. */
  TensordScalar scalars[TENSORD_MAX_SCALARS]; /* In the order of TensordKernelInfo.scalars. */
  int32_t batch_count;                        /* 1 unless the call is batched. */
  int64_t batch_strides[TENSORD_MAX_TENSORS]; /* In elements; 0 for a tensor that is shared. */
  void* workspace;                            /* Uninitialised; null if none was asked for. */
} TensordKernelArguments;

/* Describes a kernel. The daemon checks every call against this when it compiles the program.
 * An expression has integers, names, parentheses, + - * / %, comparisons, ceil_div(a, b),
 * min(a, b) and max(a, b). Its names are the signature's sizes, the integer scalars and
 * batch_count. An empty field takes the default. */
typedef struct TensordKernelInfo {
  /* The custom-call's target, and the kernel's symbol. */
  char name[64];
  /* "f32[*,m,n], f32[n] -> f32[*,m,n]". A size is a number or a name, and equal names must have
   * equal sizes. A leading * marks a tensor that may have a batch dimension. */
  char signature[1024];
  /* "f32 alpha, i32 steps"; also u32 and f64. Calls must give them all. */
  char scalars[512];
  /* Expressions that must all be true: "n <= 4096, n % 4 == 0". */
  char conditions[512];
  /* An expression; by default 0. */
  char workspace_bytes[256];
  /* One to three expressions; by default 1. On a CPU their product is the number of tasks. */
  char grid[256];
  /* GPUs only. One to three expressions for the threads of a block; by default 1. */
  char block[128];
  /* GPUs only. An expression for the dynamic shared memory, at most 48 KiB; by default 0. */
  char shared_bytes[128];
} TensordKernelInfo;

/* A kernel for the CPU. Several threads call it at once, each with tasks of its own. A kernel for
 * a GPU is `extern "C" __global__ void name(TensordKernelArguments arguments)`. */
typedef void TensordCpuKernel(const TensordKernelArguments* arguments, int64_t first_task,
                              int64_t end_task);

#ifdef __cplusplus
#define TENSORD_KERNEL_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define TENSORD_KERNEL_EXPORT __attribute__((visibility("default")))
#endif

/* Each library defines one table, which ends with an entry whose name is empty:
 *   TENSORD_KERNEL_TABLE = {{.name = "scale", ...}, {.name = ""}}; */
#define TENSORD_KERNEL_TABLE_SYMBOL "tensord_kernels_v1"
#if defined(__CUDACC__) || defined(__HIPCC__)
#define TENSORD_KERNEL_TABLE extern "C" __device__ const TensordKernelInfo tensord_kernels_v1[]
#define TENSORD_KERNEL_HELPER static inline __host__ __device__
#else
#define TENSORD_KERNEL_TABLE TENSORD_KERNEL_EXPORT const TensordKernelInfo tensord_kernels_v1[]
#define TENSORD_KERNEL_HELPER static inline
#endif

/* Fills in the lengths and strides, and zeroes the unused ones. Null `strides` means dense and
 * row-major. Returns 0, and changes nothing, if the rank, a length or a stride does not fit. */
TENSORD_KERNEL_HELPER int tensord_set_shape(TensordTensor* tensor, int rank, const int64_t* lengths,
                                            const int64_t* strides) {
  TensordTensor shaped = {tensor->data, {0}, {0}};
  int64_t dense_stride = 1;
  if (rank < 0 || rank > TENSORD_MAX_RANK) return 0;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const int64_t length = lengths[axis];
    if (length < 0 || length > INT32_MAX) return 0;
    shaped.lengths[axis] = (int32_t)length;
    shaped.strides[axis] = strides ? strides[axis] : dense_stride;
    if (length > 0 && dense_stride > INT64_MAX / length) return 0;
    dense_stride *= length;
  }
  *tensor = shaped;
  return 1;
}

/* The first element of one item of the batch. */
TENSORD_KERNEL_HELPER void* tensord_batch_item(const TensordKernelArguments* arguments, int tensor,
                                               int64_t item, size_t element_bytes) {
  return (char*)arguments->tensors[tensor].data +
         (size_t)(item * arguments->batch_strides[tensor]) * element_bytes;
}

static_assert(sizeof(TensordTensor) == 80, "tensor size");
static_assert(offsetof(TensordTensor, data) == 0, "data offset");
static_assert(offsetof(TensordTensor, lengths) == 8, "lengths offset");
static_assert(offsetof(TensordTensor, strides) == 32, "strides offset");
static_assert(sizeof(TensordScalar) == 8, "scalar size");
static_assert(offsetof(TensordKernelArguments, tensors) == 0, "tensors offset");
static_assert(offsetof(TensordKernelArguments, scalars) == 1280, "scalars offset");
static_assert(offsetof(TensordKernelArguments, batch_count) == 1408, "batch count offset");
static_assert(offsetof(TensordKernelArguments, batch_strides) == 1416, "batch strides offset");
static_assert(offsetof(TensordKernelArguments, workspace) == 1544, "workspace offset");
static_assert(sizeof(TensordKernelArguments) == 1552, "block size, under a GPU's 4 KiB");
static_assert(__alignof__(TensordKernelArguments) == 8, "block alignment");
static_assert(sizeof(TensordKernelInfo) == 2880, "table entry size");
#ifdef __cplusplus
static_assert(__is_trivially_copyable(TensordKernelArguments), "trivially copyable");
static_assert(__is_standard_layout(TensordKernelArguments), "standard layout");
#endif
/* NOLINTEND */

#endif /* TENSORD_KERNEL_ABI_H */
