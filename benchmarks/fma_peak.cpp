// Prints one core's float32 peak in GFLOP/s: independent multiply-adds that touch no memory.
#include <algorithm>
#include <chrono>
#include <cstdio>

#if defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif
using Vec = float __attribute__((vector_size(kBytes)));
constexpr int kChains = kBytes == 32 ? 12 : 24;
constexpr int kRounds = 1'000'000;

int main() {
  volatile float opaque = 0.5F;
  double best = 0;
  for (int attempt = 0; attempt < 50; ++attempt) {
    const Vec factor = Vec{} + opaque;
    Vec sums[kChains];
    for (Vec& sum : sums) sum = Vec{} + opaque;
    const auto start = std::chrono::steady_clock::now();
    for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 32
      for (Vec& sum : sums) sum = sum * factor + factor;
    }
    Vec total{};
    for (const Vec& sum : sums) total += sum;
    for (int lane = 0; lane < kBytes / 4; ++lane) opaque = opaque + 0 * total[lane];
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * kChains * (kBytes / 4) * kRounds / taken.count());
  }
  std::printf("%f\n", best / 1e9);
}
