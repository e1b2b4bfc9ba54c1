// What generated kernels use of CUDA C, for g++. It includes nothing, so that a kernel compiles quickly.
#pragma once

#define __global__ __attribute__((visibility("hidden")))
#define __device__ static
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads)
#define __shared__ static __attribute__((section("standin_shared")))
#define __syncthreads() standin_barrier(__LINE__)
#define __syncthreads_or(flag) standin_any(flag, __LINE__)
#define __shfl_xor_sync(mask, value, distance) standin_exchange(mask, value, distance, __LINE__)
#define memcpy __builtin_memcpy

struct Index {
  unsigned x;
};

// A kernel parameter. Each is 64 bits wide.
union Argument {
  void* pointer;
  long long integer;
  double real;
};

// What each compiled kernel exports, as `standin_kernel`.
struct Kernel {
  void (*thread)(const Argument*);
  bool waits;  // whether it has barriers or shuffles, and so needs a fiber for each thread
  char *shared, *shared_end;
};

#define STANDIN_UNARY(name) float name##f(float); double name(double);
#define STANDIN_BINARY(name) float name##f(float, float); double name(double, double);

extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
extern char __start_standin_shared[] __attribute__((visibility("hidden")));
extern char __stop_standin_shared[] __attribute__((visibility("hidden")));

void standin_barrier(int line);
void standin_shuffle(unsigned mask, void* value, int size, int distance, int line);

STANDIN_UNARY(acos) STANDIN_UNARY(acosh) STANDIN_UNARY(asin) STANDIN_UNARY(asinh) STANDIN_UNARY(atan)
STANDIN_UNARY(atanh) STANDIN_UNARY(ceil) STANDIN_UNARY(cos) STANDIN_UNARY(cosh) STANDIN_UNARY(erf)
STANDIN_UNARY(exp) STANDIN_UNARY(expm1) STANDIN_UNARY(fabs) STANDIN_UNARY(floor) STANDIN_UNARY(log)
STANDIN_UNARY(log10) STANDIN_UNARY(log1p) STANDIN_UNARY(log2) STANDIN_UNARY(rint) STANDIN_UNARY(sin)
STANDIN_UNARY(sinh) STANDIN_UNARY(sqrt) STANDIN_UNARY(tan) STANDIN_UNARY(tanh) STANDIN_UNARY(trunc)
STANDIN_BINARY(atan2) STANDIN_BINARY(copysign) STANDIN_BINARY(fmod) STANDIN_BINARY(hypot) STANDIN_BINARY(pow)
float fmaf(float, float, float);
double fma(double, double, double);
}

template <class T> static T standin_exchange(unsigned mask, T value, int distance, int line) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "CUDA shuffles 32 or 64 bits");
  standin_shuffle(mask, &value, sizeof value, distance, line);
  return value;
}

static inline int standin_any(int flag, int line) {
  static int any;
  standin_barrier(line);
  any = 0;
  standin_barrier(line);
  any |= flag;
  standin_barrier(line);
  return any;
}
