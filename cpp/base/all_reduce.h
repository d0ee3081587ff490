// Every sum across samples passes through here, so that machines can add theirs together.
#pragma once

#include <functional>
#include <span>

namespace pgcore {

// Each function works in place across processes. All are empty in a single process.
struct AllReduce {
  std::function<void(std::span<float>)> floats;
  std::function<void(std::span<double>)> doubles;
  std::function<void(std::span<double>)> maxima;

  [[nodiscard]] bool distributed() const { return static_cast<bool>(floats); }
  void operator()(std::span<float> values) const {
    if (floats) floats(values);
  }
  void operator()(std::span<double> values) const {
    if (doubles) doubles(values);
  }
};

}  // namespace pgcore
