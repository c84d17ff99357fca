#include "cuda/status.h"

#include <array>

#include "sardonyx/error.h"

namespace sardonyx::cuda {
namespace {

constexpr const char* kMemoryRemedy =
    " Memory is exhausted: use smaller inputs, or free what other sessions and programs hold.";

}  // namespace

void fail(const std::string& message) { throw Error(ErrorCode::kProviderFailed, message); }

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  forget_failure();
  fail(std::string("CUDA failed to ") + action + ": " + cudaGetErrorString(status) + " (" +
       cudaGetErrorName(status) + ")." + (status == cudaErrorMemoryAllocation ? kMemoryRemedy : ""));
}

void check(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 1024> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  std::string message = std::string("cuDNN failed to ") + action + ": " + cudnnGetErrorString(status);
  message += detail[0] ? std::string(" (") + detail.data() + ")." : ".";
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) message += kMemoryRemedy;
  if (status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED || status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH)
    message += " Install one whole copy of cuDNN 9, as with `pip install nvidia-cudnn-cu13`.";
  fail(message);
}

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(std::string("cuBLASLt failed to ") + action + ": " + cublasLtGetStatusString(status) + " (" +
       cublasLtGetStatusName(status) + ")." + (status == CUBLAS_STATUS_ALLOC_FAILED ? kMemoryRemedy : ""));
}

void forget_failure() { cudaGetLastError(); }

}  // namespace sardonyx::cuda
