#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <string>

// The statuses of NVIDIA's libraries, as Errors.
namespace sardonyx::cuda {

[[noreturn]] void fail(const std::string& message);

/// `action` completes "failed to".
void check(cudaError_t status, const char* action);
void check(cudnnStatus_t status, const char* action);
void check(cublasStatus_t status, const char* action);

/// For a failure that has been dealt with. The runtime would otherwise keep it for the thread's next query.
void forget_failure();

}  // namespace sardonyx::cuda
