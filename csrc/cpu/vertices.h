// The vertices and shares that enclose a row's reachable features; see _search/bound.py.
#pragma once

#include "box.h"

namespace senn::SENN_ISA {

// The moves of every concept in one direction.
struct Vertices {
    Vertices(int concepts, const BoundSettings& settings)
        : length(concepts), share(concepts), settings_(settings) {}

    // Returns whether any length differs from that of the row before.
    bool load(const PackedModel& model, const Buffer& start, const Box& box, float radius,
              float sign) {
        Ints differs{};
        Floats top{};
        for (int b = 0; b < box.n_blocks; ++b) {
            const Floats room = min(sign > 0 ? blocks(box.up)[b] : -blocks(box.down)[b], radius);
            const Floats delta = room * blocks(box.inverse_cost)[b];
            Chord chord{delta, splat(1)};
            if (model.sigmoid && !model.probability) {
                chord = sigmoid_chord(sign * blocks(start)[b], delta);
            } else if (model.probability && !model.sigmoid) {
                const auto [p, q] = box.start_sigmoid(b);
                chord.reach = abs(box.activations(b, sign * room) - blocks(start)[b]);
                const Floats first =
                    abs(blocks(start)[b]) <= 50 ? 1.0f / (p * q) : splat(kInfinity);
                chord.slope = max(first, chord.reach / max(delta, kTiny));
            }
            const Floats vertex =
                where(room > 0, min(chord.slope * radius * blocks(box.inverse_cost)[b], 1e25f));
            differs |= vertex != blocks(length)[b];
            blocks(length)[b] = vertex;
            top = max(top, vertex);
            blocks(share)[b] = min(chord.reach / max(vertex, kTiny), 1.0f);
        }
        longest = max_of(top);
        return true_lanes(differs);
    }

    Buffer length, share;
    float longest = 0;

  private:
    struct Chord {
        Floats reach, slope;
    };

    // Bounds the sigmoid's rise over `delta`, and its steepest chord from `start` within it.
    SENN_INLINE Chord sigmoid_chord(Floats start, Floats delta) const {
        delta = min(delta, 1e18f);
        const Floats end = start + delta;
        const SigmoidPair from = sigmoid_pair(start), to = sigmoid_pair(end);
        const Floats reach = to.p * (1 + 5e-7f) - from.p, last = reach / max(delta, kTiny);
        const Floats tangent = to.p * to.q;
        const Floats near = settings_.chord_near - settings_.chord_slope * start;
        const Floats peak = 1.0f / max(max(settings_.chord_far - start, near), 4.0f);
        const Floats chord = ((end <= 0) | (tangent >= last)) ? last : peak;
        const Floats steepest = start >= 0 ? from.p * from.q : end <= 0 ? tangent : splat(0.25f);
        return {reach, min(chord, steepest)};
    }

    const BoundSettings settings_;
};

}  // namespace senn::SENN_ISA
