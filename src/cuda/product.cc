#include "cuda/product.h"

#include <algorithm>
#include <climits>
#include <numeric>

#include "cuda/status.h"
#include "cuda/stream.h"

// cuBLASLt is column-major, and so sees each row-major matrix transposed. It is asked for yᵀ = weightsᵀ xᵀ,
// in which the bias has the one element for each row that its epilogues want.
namespace sardonyx::cuda {
namespace {

using gpu::Finish;
using gpu::ProductProblem;
using gpu::Type;

/// What NVIDIA recommends for Hopper. More buys nothing.
constexpr size_t kAmpleWorkspace = 32 << 20;
constexpr int64_t kArgumentAlignment = 16;

template <auto kSetter, class T>
void set_attribute(auto& descriptor, auto name, T value) {
  check(kSetter(&descriptor, name, &value, sizeof value), "take an attribute");
}

/// `count` dense row-major matrices.
struct Matrices {
  Matrices(const ProductProblem& problem, int64_t rows, int64_t columns, int64_t stride) {
    const cudaDataType_t type = problem.type == Type::kFloat32   ? CUDA_R_32F
                                : problem.type == Type::kFloat16 ? CUDA_R_16F
                                                                 : CUDA_R_16BF;
    check(cublasLtMatrixLayoutInit(&layout, type, columns, rows, columns), "describe a matrix");
    const int64_t element_bytes = problem.type == Type::kFloat32 ? 4 : 2;
    alignment = std::gcd(kArgumentAlignment, columns * element_bytes);
    if (problem.count == 1) return;
    constexpr auto kSetter = cublasLtMatrixLayoutSetAttribute;
    set_attribute<kSetter, int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, problem.count);
    set_attribute<kSetter, int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
    alignment = std::gcd(alignment, stride * element_bytes);
  }

  cublasLtMatrixLayoutOpaque_t layout;
  /// In bytes, of every row.
  int64_t alignment;
};

struct Operands {
  explicit Operands(const ProductProblem& problem)
      : weights(problem.has_transposed_weights
                    ? Matrices(problem, problem.columns, problem.depth, problem.weights_stride)
                    : Matrices(problem, problem.depth, problem.columns, problem.weights_stride)),
        x(problem, problem.rows, problem.depth, problem.x_stride),
        y(problem, problem.rows, problem.columns, problem.rows * problem.columns) {}

  Matrices weights, x, y;
};

cublasLtEpilogue_t epilogue_of(const Finish& finish) {
  if (finish.activation == Finish::Activation::kGeluTanh)
    return finish.has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return finish.has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

cublasLtMatmulDescOpaque_t describe_operation(const ProductProblem& problem, const void* bias) {
  const bool uses_tf32 = problem.type == Type::kFloat32 && problem.allows_tf32;
  cublasLtMatmulDescOpaque_t operation;
  check(cublasLtMatmulDescInit(&operation, uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                               CUDA_R_32F),
        "describe a product");
  constexpr auto kSetter = cublasLtMatmulDescSetAttribute;
  set_attribute<kSetter, uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(problem.finish));
  if (problem.has_transposed_weights)
    set_attribute<kSetter, int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (problem.finish.has_bias) set_attribute<kSetter>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  return operation;
}

cublasLtMatmulPreferenceOpaque_t describe_preference(const Operands& operands, size_t most_workspace) {
  cublasLtMatmulPreferenceOpaque_t preference;
  check(cublasLtMatmulPreferenceInit(&preference), "describe a preference");
  constexpr auto kSetter = cublasLtMatmulPreferenceSetAttribute;
  set_attribute<kSetter, uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace);
  const auto prefer = [&](auto name, uint32_t value) { set_attribute<kSetter>(preference, name, value); };
  // The other ways of splitting the depth keep partial sums in the output's type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, operands.weights.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, operands.x.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, operands.y.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, operands.y.alignment);
  return preference;
}

class Product final : public gpu::Routine {
 public:
  Product(cublasLtHandle_t cublas, const ProductProblem& problem,
          const cublasLtMatmulHeuristicResult_t& choice)
      : cublas_(cublas), problem_(problem), choice_(choice) {}

  size_t workspace_bytes() const override { return choice_.workspaceSize; }
  bool is_last_resort() const override { return false; }

  void enqueue(Stream& stream, const Arguments& arguments) const override {
    auto& queue = static_cast<CudaStream&>(stream);
    const DeviceScope scope(queue.device());
    // The description holds the bias's address, so threads cannot share one.
    cublasLtMatmulDescOpaque_t operation = describe_operation(problem_, arguments.bias);
    Operands operands(problem_);
    const float product_factor = 1;
    const float addend_factor = problem_.finish.has_addend ? 1 : 0;
    const void* addend = problem_.finish.has_addend ? arguments.addend : arguments.y;
    check(cublasLtMatmul(cublas_, &operation, &product_factor, arguments.weights, &operands.weights.layout,
                         arguments.x, &operands.x.layout, &addend_factor, addend, &operands.y.layout,
                         arguments.y, &operands.y.layout, &choice_.algo, arguments.workspace,
                         choice_.workspaceSize, queue.handle()),
          "multiply matrices");
  }

 private:
  cublasLtHandle_t cublas_;
  ProductProblem problem_;
  cublasLtMatmulHeuristicResult_t choice_;
};

}  // namespace

Routines find_products(cublasLtHandle_t cublas, const ProductProblem& problem, gpu::RoutineLimits limits) {
  if (std::max({problem.count, problem.rows, problem.depth, problem.columns}) > INT32_MAX) return {};
  // The heuristic reads nothing of the bias but the alignment of its address.
  cublasLtMatmulDescOpaque_t operation =
      describe_operation(problem, reinterpret_cast<const void*>(kArgumentAlignment));
  Operands operands(problem);
  cublasLtMatmulPreferenceOpaque_t preference =
      describe_preference(operands, std::min(limits.most_workspace, kAmpleWorkspace));
  std::vector<cublasLtMatmulHeuristicResult_t> choices(limits.passed_over +
                                                       candidates_wanted(problem.searches));
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      cublas, &operation, &operands.weights.layout, &operands.x.layout, &operands.y.layout,
      &operands.y.layout, &preference, static_cast<int>(choices.size()), choices.data(), &found);
  // Some releases refuse a product of one row or column with the second.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
  check(status, "choose a kernel for a product");
  choices.resize(found);
  Routines candidates;
  for (const cublasLtMatmulHeuristicResult_t& choice : choices) {
    if (choice.state == CUBLAS_STATUS_SUCCESS)
      candidates.push_back(std::make_shared<Product>(cublas, problem, choice));
  }
  return candidates;
}

std::optional<ProductProblem> as_product(const gpu::ConvProblem& problem) {
  int64_t pixels = problem.batch;
  for (int axis = 0; axis < problem.spatial_rank; ++axis) {
    if (problem.kernel[axis] != 1 || problem.pads_begin[axis] != 0 || problem.pads_end[axis] != 0 ||
        problem.input[axis] != problem.output[axis])
      return std::nullopt;
    pixels *= problem.input[axis];
  }
  if (problem.groups != 1 || problem.is_transposed || problem.is_channels_first) return std::nullopt;
  return ProductProblem{.type = problem.type,
                        .allows_tf32 = problem.allows_tf32,
                        .count = 1,
                        .rows = pixels,
                        .depth = problem.channels,
                        .columns = problem.filters,
                        .finish = problem.finish,
                        .searches = problem.searches,
                        .has_transposed_weights = true};
}

}  // namespace sardonyx::cuda
