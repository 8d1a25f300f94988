// cuBLAS. A product's matrices must lie in device memory, with leading dimensions that hold their rows.

#include <cublasLt.h>
#include <cublas_v2.h>

#include "tests/null_gpu/card/card.h"

namespace null_gpu {
namespace {

struct Handle {
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

Handle& handle_of(cublasHandle_t handle) {
  return *reinterpret_cast<Handle*>(handle);
}

// Column-major, as BLAS has it.
struct Matrix {
  const void* address;
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batch_stride = 0;

  Matrix before(cublasOperation_t operation) const {
    return operation == CUBLAS_OP_N ? *this : Matrix{address, type, columns, rows, leading, batch_stride};
  }

  Operand extent(int64_t batches) const {
    if (rows * columns * batches == 0) return {};
    const int64_t element_bytes = type == CUDA_R_32F || type == CUDA_R_32I      ? 4
                                  : type == CUDA_R_8F_E4M3 || type == CUDA_R_8I ? 1
                                                                                : 2;
    const int64_t elements = (batches - 1) * batch_stride + (columns - 1) * leading + rows;
    return {address, static_cast<size_t>(elements * element_bytes)};
  }
};

Matrix matrix_at(const void* address, cublasLtMatrixLayout_t layout) {
  Matrix matrix{address};
  const auto read = [&](cublasLtMatrixLayoutAttribute_t name, auto& value) {
    cublasLtMatrixLayoutGetAttribute(layout, name, &value, sizeof value, nullptr);
  };
  read(CUBLASLT_MATRIX_LAYOUT_TYPE, matrix.type);
  read(CUBLASLT_MATRIX_LAYOUT_ROWS, matrix.rows);
  read(CUBLASLT_MATRIX_LAYOUT_COLS, matrix.columns);
  read(CUBLASLT_MATRIX_LAYOUT_LD, matrix.leading);
  return matrix;
}

cublasStatus_t multiply(cudaStream_t stream, const Matrix& a, const Matrix& b, const Matrix& c, int64_t batches = 1) {
  const auto lock = lock_card();
  if (a.leading < a.rows || b.leading < b.rows || c.leading < c.rows) {
    fault(cudaErrorInvalidValue, "a GEMM's leading dimension is smaller than its rows");
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const std::string line = std::format("launch gemm into {} x {}", c.columns, c.rows);
  const cudaError_t error = enqueue(stream, line, {{a.extent(batches), b.extent(batches), c.extent(batches)}});
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // namespace

extern "C" {

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  const auto lock = lock_card();
  *handle = reinterpret_cast<cublasHandle_t>(new Handle);
  return refuse_during_capture("cublasCreate") == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle_of(handle).stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t /*handle*/, void* /*workspace*/, size_t /*bytes*/) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  if ((math & CUBLAS_TF32_TENSOR_OP_MATH) == CUBLAS_TF32_TENSOR_OP_MATH) fault(cudaSuccess, "TF32 was turned on");
  handle_of(handle).math = math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* math) {
  *math = handle_of(handle).math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m,
                                          int n, int k, const void* /*alpha*/, const void* a, cudaDataType a_type,
                                          int a_leading, long long a_stride, const void* b, cudaDataType b_type,
                                          int b_leading, long long b_stride, const void* /*beta*/, void* c,
                                          cudaDataType c_type, int c_leading, long long c_stride, int batches,
                                          cublasComputeType_t /*sums*/, cublasGemmAlgo_t /*algorithm*/) {
  return multiply(handle_of(handle).stream, Matrix{a, a_type, m, k, a_leading, a_stride}.before(a_op),
                  Matrix{b, b_type, k, n, b_leading, b_stride}.before(b_op), {c, c_type, m, n, c_leading, c_stride},
                  batches);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, int k,
                            const void* alpha, const void* a, cudaDataType a_type, int a_leading, const void* b,
                            cudaDataType b_type, int b_leading, const void* beta, void* c, cudaDataType c_type,
                            int c_leading, cublasComputeType_t sums, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_op, b_op, m, n, k, alpha, a, a_type, a_leading, 0, b, b_type, b_leading,
                                    0, beta, c, c_type, c_leading, 0, 1, sums, algorithm);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m,
                                         int n, int k, const float* alpha, const float* a, int a_leading,
                                         long long a_stride, const float* b, int b_leading, long long b_stride,
                                         const float* beta, float* c, int c_leading, long long c_stride, int batches) {
  return cublasGemmStridedBatchedEx(handle, a_op, b_op, m, n, k, alpha, a, CUDA_R_32F, a_leading, a_stride, b,
                                    CUDA_R_32F, b_leading, b_stride, beta, c, CUDA_R_32F, c_leading, c_stride, batches,
                                    CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n,
                              int k, const float* alpha, const float* a, int a_leading, const float* b, int b_leading,
                              const float* beta, float* c, int c_leading) {
  return cublasSgemmStridedBatched(handle, a_op, b_op, m, n, k, alpha, a, a_leading, 0, b, b_leading, 0, beta, c,
                                   c_leading, 0, 1);
}

// A triangular solve reads and writes the same matrices as the product that it undoes.
cublasStatus_t cublasStrsm_v2(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t /*triangle*/,
                              cublasOperation_t /*a_op*/, cublasDiagType_t /*diagonal*/, int m, int n,
                              const float* alpha, const float* a, int a_leading, float* b, int b_leading) {
  if (side == CUBLAS_SIDE_LEFT)
    return cublasSgemm_v2(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, n, m, alpha, a, a_leading, b, b_leading, alpha, b,
                          b_leading);
  return cublasSgemm_v2(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, n, n, alpha, b, b_leading, a, a_leading, alpha, b,
                        b_leading);
}

// The matrices' addresses are in device memory, which holds no values here, so they cannot be checked.
cublasStatus_t cublasStrsmBatched(cublasHandle_t /*handle*/, cublasSideMode_t /*side*/, cublasFillMode_t /*triangle*/,
                                  cublasOperation_t /*a_op*/, cublasDiagType_t /*diagonal*/, int /*m*/, int /*n*/,
                                  const float* /*alpha*/, const float* const* /*a*/, int /*a_leading*/,
                                  float* const* /*b*/, int /*b_leading*/, int /*batches*/) {
  return CUBLAS_STATUS_SUCCESS;
}

// cuBLASLt, for fp8 and int8. Its descriptors need no card, so they are the real library's.

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/,
                                              cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                              cublasLtMatmulPreference_t /*preference*/, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  *results = {};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/, const void* /*alpha*/,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* /*beta*/, const void* /*c*/,
                              cublasLtMatrixLayout_t /*c_layout*/, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* /*algorithm*/, void* /*workspace*/,
                              size_t /*workspace_bytes*/, cudaStream_t stream) {
  return multiply(stream, matrix_at(a, a_layout), matrix_at(b, b_layout), matrix_at(d, d_layout));
}
}

}  // namespace null_gpu
