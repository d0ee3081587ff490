#include "learn/gradient.h"

#include <cmath>
#include <numeric>

namespace pgcore {

Gradient::Gradient(size_t size, size_t sample_cost)
    : size_(size),
      stride_(round_up(size, kLine) + kLine),
      sample_cost_(sample_cost),
      partials_(stride_),
      chunk_squares_(chunks()) {}

double Gradient::norm() const {
  return std::sqrt(std::accumulate(chunk_squares_.begin(), chunk_squares_.end(), 0.0));
}

// Each piece must be worth the clearing and adding of its own partial gradient.
void Gradient::plan_pieces() {
  const size_t tiles = samples.tiles();
  const size_t by_samples =
      std::max({tiles / 4, std::min<size_t>(tiles / 2, 8), std::min<size_t>(tiles, 2)});
  const size_t by_cost = samples.count * sample_cost_ / (4 * size_ + 2000);
  pieces_ = std::clamp<size_t>(std::min(by_samples, by_cost), 1, kMaxPieces);
  if (pieces_ > 2) pieces_ -= pieces_ % 2;
  partials_.reserve(pieces_ * stride_);
}

void Gradient::run_piece(size_t piece, size_t worker, ThreadPool& pool) {
  float* gradient = &partials_[piece * stride_];
  std::fill_n(gradient, stride_, 0.0F);
  piece_sums_[piece] = {};
  const size_t tiles = samples.tiles();
  for (size_t tile = piece * tiles / pieces_; tile < (piece + 1) * tiles / pieces_; ++tile) {
    loss(samples.tile(tile), worker, gradient, piece_sums_[piece]);
    pool.poll(worker, kTile * sample_cost_);
  }
}

void Gradient::add_pieces(size_t chunk) {
  float* total = partials_.data();
  const size_t begin = chunk * kChunk;
  const size_t end = std::min(size_, begin + kChunk);
  for (size_t piece = 1; piece < pieces_; ++piece) {
    const float* partial = total + piece * stride_;
    for (size_t i = begin; i < end; i += kLanes)
      store(total + i, load(total + i) + load(partial + i));
  }
  Vec squares(0.0F);
  for (size_t i = begin; i < end; i += kLanes) squares += load(total + i) * load(total + i);
  chunk_squares_[chunk] = xsimd::reduce_add(squares);
}

void Gradient::accumulate(Workers workers, const AllReduce& reduce,
                          std::span<Gradient* const> gradients) {
  size_t tile_cost = 0;
  size_t adding_cost = 0;
  for (Gradient* gradient : gradients) {
    gradient->plan_pieces();
    tile_cost += round_up(gradient->samples.count, kLanes) * gradient->sample_cost_;
    adding_cost += (gradient->pieces_ + 2) * gradient->size_ / 4;
  }
  run_over_parts(
      workers, gradients, tile_cost, [](const Gradient& g) { return g.pieces_; },
      [&](Gradient& g, size_t piece, size_t worker) { g.run_piece(piece, worker, workers.pool); });
  const auto add_all = [&] {
    run_over_parts(
        workers, gradients, adding_cost, [](const Gradient& g) { return g.chunks(); },
        [](Gradient& g, size_t chunk, size_t) { g.add_pieces(chunk); });
  };
  add_all();
  for (Gradient* gradient : gradients) {
    gradient->sums = {};
    for (size_t i = 0; i < gradient->pieces_; ++i) gradient->sums.add(gradient->piece_sums_[i]);
  }
  if (!reduce.distributed()) return;
  for (Gradient* gradient : gradients) {
    reduce(gradient->values());
    gradient->pieces_ = 1;
  }
  add_all();  // for the norms of the totals
}

}  // namespace pgcore
