#pragma once

namespace sardonyx {

/// While it exists, the blocks of allocate() that its thread frees give their pages back to the system. The C
/// library would keep those of the smaller blocks, for a use that may never come.
class PageReturn {
 public:
  PageReturn();
  PageReturn(const PageReturn&) = delete;
  PageReturn& operator=(const PageReturn&) = delete;
  ~PageReturn();

 private:
  bool was_on_;
};

}  // namespace sardonyx
