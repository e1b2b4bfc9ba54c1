// The cuBLAS functions that the back end calls, with their signatures, argument checks and column-major matrices.

#include <stdlib.h>

#include "cuda_fp16.h"

enum cublasStatus_t { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum cublasOperation_t { OP_N = 0, OP_T = 1, OP_C = 2 };
enum cudaDataType { R_32F = 0, R_64F = 1, R_16F = 2, R_16BF = 14 };
enum cublasComputeType_t { COMPUTE_32F = 68, COMPUTE_64F = 70 };
enum cublasGemmAlgo_t { GEMM_DEFAULT = -1 };
enum cublasMath_t { DEFAULT_MATH = 0, DISALLOW_REDUCED_PRECISION_REDUCTION = 16 };

typedef void* cudaStream_t;
typedef struct Handle {
  cudaStream_t stream;
  void* workspace;
}* cublasHandle_t;

namespace {

struct Matrix {
  const void* data;
  long long down, across, stride;  // in elements, after any transposition

  Matrix(const void* data, cublasOperation_t op, int pitch, long long stride)
      : data(data), down(op == OP_N ? 1 : pitch), across(op == OP_N ? pitch : 1), stride(stride) {}

  template <class T> T& at(long long batch, long long row, long long column) const {
    return ((T*)data)[batch * stride + row * down + column * across];
  }
};

struct Product {
  Matrix a, b, c;
  int m, n, k, batches;
  double alpha, beta;
};

struct Bfloat16 {
  unsigned short bits;
};

float wide(float x) { return x; }
double wide(double x) { return x; }
float wide(__half x) { return __half2float(x); }
float wide(Bfloat16 x) { return __builtin_bit_cast(float, (unsigned)x.bits << 16); }

template <class T> void put(T& place, T x) { place = x; }
void put(__half& place, float x) { place = __float2half_rn(x); }
void put(Bfloat16& place, float x) {
  const unsigned bits = __builtin_bit_cast(unsigned, x);
  place.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class T> void multiply(void* job) {
  using Wide = decltype(wide(T()));
  const Product p = *(Product*)job;
  for (int batch = 0; batch < p.batches; ++batch)
    for (int column = 0; column < p.n; ++column)
      for (int row = 0; row < p.m; ++row) {
        Wide sum = 0;
        for (int i = 0; i < p.k; ++i) sum += wide(p.a.at<T>(batch, row, i)) * wide(p.b.at<T>(batch, i, column));
        T& result = p.c.at<T>(batch, row, column);
        put(result, Wide(p.alpha) * sum + (p.beta ? Wide(p.beta) * wide(result) : 0));
      }
}

bool too_short(int pitch, int rows) { return pitch < 1 || pitch < rows; }

}  // namespace

extern "C" {

// Set by the loader: puts work on a stream, with a copy of its job. Returns whether the stream took it.
bool (*standin_enqueue)(cudaStream_t stream, void (*work)(void*), void* job, size_t size, void* workspace);

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = (cublasHandle_t)calloc(1, sizeof(Handle));
  return SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t streamId) {
  if (!handle) return NOT_INITIALIZED;
  *handle = {streamId, nullptr};
  return SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t workspaceSizeInBytes) {
  if (!handle) return NOT_INITIALIZED;
  if ((size_t)workspace % 256) return INVALID_VALUE;
  handle->workspace = workspace;
  return SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  if (!handle) return NOT_INITIALIZED;
  return mode == DEFAULT_MATH || mode == DISALLOW_REDUCED_PRECISION_REDUCTION ? SUCCESS : INVALID_VALUE;
}

cublasStatus_t cublasGetVersion_v2(cublasHandle_t handle, int* version) {
  *version = 0;
  return SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k,
    const void* alpha, const void* A, cudaDataType Atype, int lda, long long int strideA,
    const void* B, cudaDataType Btype, int ldb, long long int strideB,
    const void* beta, void* C, cudaDataType Ctype, int ldc, long long int strideC,
    int batchCount, cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
  if (!handle) return NOT_INITIALIZED;
  if (m < 0 || n < 0 || k < 0 || batchCount < 0 || (unsigned)transa > OP_C || (unsigned)transb > OP_C ||
      too_short(lda, transa == OP_N ? m : k) || too_short(ldb, transb == OP_N ? k : n) || too_short(ldc, m) ||
      !alpha || !beta || (batchCount > 1 && !strideC))
    return INVALID_VALUE;
  const bool doubles = Ctype == R_64F;
  void (*work)(void*) = doubles           ? multiply<double>
                        : Ctype == R_32F  ? multiply<float>
                        : Ctype == R_16F  ? multiply<__half>
                        : Ctype == R_16BF ? multiply<Bfloat16>
                                          : nullptr;
  if (!work || Atype != Ctype || Btype != Ctype || computeType != (doubles ? COMPUTE_64F : COMPUTE_32F) ||
      algo != GEMM_DEFAULT)
    return NOT_SUPPORTED;
  Product job = {{A, transa, lda, strideA}, {B, transb, ldb, strideB}, {C, OP_N, ldc, strideC}, m, n, k, batchCount,
                 doubles ? *(const double*)alpha : *(const float*)alpha,
                 doubles ? *(const double*)beta : *(const float*)beta};
  return standin_enqueue(handle->stream, work, &job, sizeof job, handle->workspace) ? SUCCESS : EXECUTION_FAILED;
}
}
