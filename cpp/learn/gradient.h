// The tile pass: sums a loss's gradient over samples, with the same bits on any number of threads.
#pragma once

#include <functional>

#include "base/context.h"
#include "nn/graph.h"

namespace pgcore {

// Sums over samples that a loss reports beside its gradient.
struct alignas(64) LossSums {
  enum Kind : std::uint8_t { kObjective, kSquaredError, kEntropy, kKl, kClipped, kCount };
  std::array<double, kCount> values{};

  void add(Kind kind, Vec lanes) { values[kind] += xsimd::reduce_add(lanes); }
  void add(const LossSums& other) {
    for (size_t i = 0; i < kCount; ++i) values[i] += other.values[i];
  }
};

// Takes one tile through forward, loss and backward while it is in cache, and adds to `gradient`.
using TileGradient =
    std::function<void(Samples tile, size_t worker, float* gradient, LossSums& sums)>;

class Gradient {
 public:
  static constexpr size_t kMaxPieces = 64;
  static constexpr size_t kChunk = 2048;  // parameters in one task of the passes over them

  struct Chunk {
    size_t range;
    size_t begin;  // within that range
    size_t end;
    double squares = 0;
  };

  // It has a range for each network, and each begins on a cache line. `sample_cost` is the rough
  // count of cycles for one sample's whole pass.
  Gradient(std::vector<Range> ranges, size_t sample_cost);

  [[nodiscard]] size_t size() const { return ranges_.back().end; }
  [[nodiscard]] std::span<float> values(size_t range) const {
    return partials_.span().subspan(ranges_[range].begin, ranges_[range].size());
  }
  [[nodiscard]] const std::vector<Chunk>& chunks() const { return chunks_; }
  [[nodiscard]] size_t sample_cost() const { return sample_cost_; }
  // Of one range, or of all.
  [[nodiscard]] double norm(std::optional<size_t> range = {}) const;

  Samples samples;
  TileGradient add;
  LossSums sums;

  // Computes several gradients side by side, each for its own samples and objective.
  static void accumulate(Workers workers, const AllReduce& reduce,
                         std::span<Gradient* const> gradients);

 private:
  void plan_pieces();
  void run_piece(size_t piece, size_t worker, ThreadPool& pool);
  void add_pieces(Chunk& chunk);

  std::vector<Range> ranges_;
  std::vector<Chunk> chunks_;
  size_t stride_;
  size_t sample_cost_;
  size_t pieces_ = 0;
  Buffer<float> partials_;  // (pieces, stride); the first ends up holding the total
  std::array<LossSums, kMaxPieces> piece_sums_;
};

// Runs task(part, index, worker) for each index below count(part), in one parallel section.
template <class Part, class Count, class Task>
void run_over_parts(Workers workers, std::span<Part* const> parts, size_t cost, Count count,
                    Task task) {
  size_t tasks = 0;
  for (Part* part : parts) tasks += count(*part);
  workers.run(tasks, cost, [&](size_t index, size_t worker) {
    auto part = parts.begin();
    for (; index >= count(**part); ++part) index -= count(**part);
    task(**part, index, worker);
  });
}

}  // namespace pgcore
