#pragma once

#include "cuda/descriptor.h"
#include "gpu/backend.h"

// A convolution and its Finish, in the terms of cuDNN's graph interface.
namespace sardonyx::cuda {

/// In order. Empty if cuDNN's precompiled engines cannot take the problem: they fuse nothing without a bias.
std::vector<Descriptor> describe_operations(const gpu::ConvProblem& problem);

/// Says where the tensors of those operations lie.
Descriptor describe_arguments(const gpu::Finish& finish, const gpu::Routine::Arguments& arguments);

}  // namespace sardonyx::cuda
