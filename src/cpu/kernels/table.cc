#include "cpu/kernels/kernels.h"

namespace sardonyx::cpu::SARDONYX_ISA {

// Each file of kernels fills in its part.
void add_product_kernels(Kernels& table);
void add_sparse_tiles(Kernels& table);
void add_chunk_kernels(Kernels& table);
void add_matrix_kernels(Kernels& table);
void add_byte_kernels(Kernels& table);
void add_blocked_float_kernels(Kernels& table);
void add_depthwise_kernels(Kernels& table);
void add_winograd_kernels(Kernels& table);
void add_image_kernels(Kernels& table);
void add_elementwise_kernels(Kernels& table);
void add_reduction_kernels(Kernels& table);
void add_conversion_kernels(Kernels& table);
void add_number_kernels(Kernels& table);

/// Only for a processor that has this instruction set.
Kernels make_kernels() {
  Kernels table{};
  add_product_kernels(table);
  add_sparse_tiles(table);
  add_chunk_kernels(table);
  add_matrix_kernels(table);
  add_byte_kernels(table);
  add_blocked_float_kernels(table);
  add_depthwise_kernels(table);
  add_winograd_kernels(table);
  add_image_kernels(table);
  add_elementwise_kernels(table);
  add_reduction_kernels(table);
  add_conversion_kernels(table);
  add_number_kernels(table);
  return table;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
