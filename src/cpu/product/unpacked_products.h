#pragma once

#include "cpu/product/matmul_plan.h"

// Products that are too small or too thin to repay packing their right operand into panels.
namespace sardonyx::cpu {

/// Whether a right operand has so few columns that vectors are better laid along its depth.
bool suits_dot_products(const ProductKernels& products, int64_t depth, int64_t columns);
/// Its bits differ from those of the other ways.
Step plan_dot_products(const MatMulPlan& plan);

/// Whether the matrices are small or shallow, or the left ones have few rows.
bool suits_product_in_place(const MatMulPlan& plan);
/// It has the bits of a product with packing.
Step plan_product_in_place(const MatMulPlan& plan);

}  // namespace sardonyx::cpu
