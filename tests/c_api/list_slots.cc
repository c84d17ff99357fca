// Prints the name and the mangled signature of each slot of the library's table, a line each.
#include <iostream>

#include "c_api/table.h"

int main() {
  using sardonyx::c_api::Table;
  for (size_t slot = 0; slot < Table::kSize; ++slot)
    std::cout << Table::name(slot) << ' ' << Table::get().signature(slot).name() << '\n';
}
