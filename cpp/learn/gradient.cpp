#include "learn/gradient.h"

#include <cmath>

namespace pgcore {

Gradient::Gradient(std::vector<Range> ranges, size_t sample_cost)
    : ranges_(std::move(ranges)),
      stride_(round_up(size(), kLine) + kLine),
      sample_cost_(sample_cost),
      partials_(stride_) {
  for (size_t range = 0; range < ranges_.size(); ++range) {
    for (size_t begin = 0; begin < ranges_[range].size(); begin += kChunk) {
      chunks_.push_back({range, begin, std::min(ranges_[range].size(), begin + kChunk)});
    }
  }
}

double Gradient::norm(std::optional<size_t> range) const {
  double squares = 0;
  for (const Chunk& chunk : chunks_) {
    if (range.value_or(chunk.range) == chunk.range) squares += chunk.squares;
  }
  return std::sqrt(squares);
}

// Each piece must be worth the clearing and adding of its own partial gradient.
void Gradient::plan_pieces() {
  const size_t tiles = samples.tiles();
  const size_t by_samples =
      std::max({tiles / 4, std::min<size_t>(tiles / 2, 8), std::min<size_t>(tiles, 2)});
  const size_t by_cost = samples.count * sample_cost_ / (4 * size() + 2000);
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
    add(samples.tile(tile), worker, gradient, piece_sums_[piece]);
    pool.poll(worker, kTile * sample_cost_);
  }
}

void Gradient::add_pieces(Chunk& chunk) {
  float* total = values(chunk.range).data();
  const size_t begin = chunk.begin;
  const size_t end = chunk.end;
  for (size_t piece = 1; piece < pieces_; ++piece) {
    const float* partial = total + piece * stride_;
    for (size_t i = begin; i < end; i += kLanes)
      store(total + i, load(total + i) + load(partial + i));
  }
  Vec squares(0.0F);
  for (size_t i = begin; i < end; i += kLanes) squares += load(total + i) * load(total + i);
  chunk.squares = xsimd::reduce_add(squares);
}

void Gradient::accumulate(Workers workers, const AllReduce& reduce,
                          std::span<Gradient* const> gradients) {
  size_t tile_cost = 0;
  size_t adding_cost = 0;
  for (Gradient* gradient : gradients) {
    gradient->plan_pieces();
    tile_cost += round_up(gradient->samples.count, kLanes) * gradient->sample_cost_;
    adding_cost += (gradient->pieces_ + 2) * gradient->size() / 4;
  }
  run_over_parts(
      workers, gradients, tile_cost, [](const Gradient& g) { return g.pieces_; },
      [&](Gradient& g, size_t piece, size_t worker) { g.run_piece(piece, worker, workers.pool); });
  const auto add_all = [&] {
    run_over_parts(
        workers, gradients, adding_cost, [](const Gradient& g) { return g.chunks_.size(); },
        [](Gradient& g, size_t chunk, size_t) { g.add_pieces(g.chunks_[chunk]); });
  };
  add_all();
  for (Gradient* gradient : gradients) {
    gradient->sums = {};
    for (size_t i = 0; i < gradient->pieces_; ++i) gradient->sums.add(gradient->piece_sums_[i]);
  }
  if (!reduce.distributed()) return;
  for (Gradient* gradient : gradients) {
    reduce(gradient->partials_.span().first(gradient->size()));
    gradient->pieces_ = 1;
  }
  add_all();  // for the norms of the totals
}

}  // namespace pgcore
