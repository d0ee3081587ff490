// The failures that the core reports.
#pragma once

#include <stdexcept>

namespace pgcore {

// NaN or infinity from an environment, or an update that diverges.
struct NumericalError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct TooLarge : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct NoThreads : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace pgcore
