// Zeroed, cache-aligned memory, counted against the machine's limit.
#pragma once

#include <atomic>
#include <cstdlib>
#include <limits>
#include <memory>
#include <span>
#include <string>

#include "base/errors.h"
#include "base/simd.h"

namespace pgcore {

// The system grants more than it has and kills the process later, so we keep our own count.
struct MemoryBudget {
  static inline std::atomic<size_t> limit{std::numeric_limits<size_t>::max() / 2};
  static inline std::atomic<size_t> used{0};

  static void require_room(double bytes) {
    const auto total = static_cast<double>(limit.load());
    if (bytes + static_cast<double>(used.load()) > total) refuse(bytes);
  }

  [[noreturn]] static void refuse(double bytes) {
    const auto mib = [](double n) {
      return std::to_string(static_cast<std::uint64_t>(std::min(n / (1 << 20), 1e18))) + " MiB";
    };
    throw TooLarge("not enough memory: " + mib(bytes) + " more are needed, and " +
                   mib(static_cast<double>(used.load())) + " of " +
                   mib(static_cast<double>(limit.load())) +
                   " are in use; use fewer environments, steps or hidden units");
  }
};

// A whole vector may be loaded or stored at any element: there is a spare line past the end.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t rows, size_t columns = 1) : size_(rows * columns) {
    const double wanted = static_cast<double>(rows) * static_cast<double>(columns) * sizeof(T);
    MemoryBudget::require_room(wanted);
    size_t bytes = size_ * sizeof(T) + 3 * kAlignment;
    void* start = std::calloc(bytes, 1);  // pages that are never written cost nothing
    if (start == nullptr) MemoryBudget::refuse(wanted);
    MemoryBudget::used += bytes;
    memory_ = {start, Release{bytes}};
    data_ = static_cast<T*>(std::align(kAlignment, size_ * sizeof(T), start, bytes));
  }

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] std::span<T> span() const { return {data_, size_}; }
  T& operator[](size_t i) const { return data_[i]; }

  // Makes room for `size` elements. Growing drops the contents.
  void reserve(size_t size) {
    if (size > size_) *this = Buffer(size);
  }

 private:
  static constexpr size_t kAlignment = kLine * sizeof(float);
  struct Release {
    size_t bytes;
    void operator()(void* memory) const {
      std::free(memory);
      MemoryBudget::used -= bytes;
    }
  };

  std::unique_ptr<void, Release> memory_;
  T* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace pgcore
