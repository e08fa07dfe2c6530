// The exact projection onto the L1 ball and the box, by Newton's method: no sort.
#pragma once

#include "box.h"

namespace senn::SENN_ISA {

SENN_INLINE float l1_norm(const Buffer& change, int n_blocks) {
    Floats size{};
    for (int b = 0; b < n_blocks; ++b) size += abs(blocks(change)[b]);
    return sum_of(size);
}

class Projection {
  public:
    explicit Projection(int concepts) : length_(concepts), limit_(concepts) {}

    // Moves `point` to the allowed change that minimises sum (x - point)^2 / metric.
    // Returns by how much it shrank the point, which is a good `guess` for a similar one.
    float apply(Buffer& point, float radius, const Box& box, const Buffer& metric,
                float guess = 0) {
        const int n = box.n_blocks;
        Floats *length = blocks(length_), *limit = blocks(limit_);
        for (int b = 0; b < n; ++b) {
            length[b] = abs(blocks(point)[b]);
            limit[b] = blocks(point)[b] > 0 ? blocks(box.up)[b] : -blocks(box.down)[b];
        }
        const auto [shrink, size] = find_shrink(radius, blocks(metric), n, guess);
        const float fit = size > radius ? radius / size : 1;  // takes off the rounding
        for (int b = 0; b < n; ++b) {
            const Floats kept =
                fit * min(max(length[b] - shrink * blocks(metric)[b], 0.0f), limit[b]);
            blocks(point)[b] = blocks(point)[b] < 0 ? -kept : kept;
        }
        return shrink;
    }

  private:
    struct Root {
        float shrink, size;
    };

    SENN_INLINE Root find_shrink(float radius, const Floats* metric, int n, float shrink) const {
        const Floats *length = blocks(length_), *limit = blocks(limit_);
        Root below{-1, 0};  // until a shrink is known to be too small
        float above = kInfinity;
        for (int round = 0; round < 64; ++round) {
            Floats sizes{}, slopes{};
            for (int b = 0; b < n; ++b) {
                const Floats rest = length[b] - shrink * metric[b];
                sizes += min(max(rest, 0.0f), limit[b]);
                slopes += where((rest > 0) & (rest <= limit[b]), metric[b]);
            }
            const float size = sum_of(sizes), excess = size - radius;
            if (std::abs(excess) <= 1e-5f * radius || (shrink == 0 && !(excess > 0)))
                return {shrink, size};
            if (excess > 0) below = {shrink, size};
            else above = shrink;
            shrink = std::max(0.0f, shrink + excess / sum_of(slopes));
            if (below.shrink < shrink && shrink < above) continue;
            if (above == kInfinity) above = largest_shrink(metric, n);
            shrink = (std::max(below.shrink, 0.0f) + above) / 2;
            if (!(below.shrink < shrink && shrink < above)) break;
        }
        return {std::max(below.shrink, 0.0f), below.size};
    }

    float largest_shrink(const Floats* metric, int n) const {
        Floats largest{};
        for (int b = 0; b < n; ++b) largest = max(largest, blocks(length_)[b] / metric[b]);
        return max_of(largest);
    }

    Buffer length_, limit_;
};

}  // namespace senn::SENN_ISA
