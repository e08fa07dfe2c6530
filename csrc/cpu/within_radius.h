// Proves that a label of a linear head is within a radius, by finding a winning change in a few
// single-concept moves. It leaves room for rounding, so the linear program would agree and can be
// skipped for most pairs.
#pragma once

#include "box.h"
#include "network.h"

namespace senn::SENN_ISA {

class WithinRadiusProof {
  public:
    WithinRadiusProof(const PackedModel& model, float radius, float slack)
        : model_(model),
          budget_(radius * (1 - slack)),
          inside_(1 - slack),
          logits_(model.labels()),
          change_(model.concepts()),
          merits_(model.concepts()) {}

    bool succeeds(const Network& network, const Box& box, int label) {
        const Layer& layer = model_.layers[0];
        const int n_labels = model_.labels();
        for (int b = 0; b < blocks_for(n_labels); ++b) {
            const Ints is_own = lane_numbers(Lanes{}) + b * kLanes == label;
            blocks(logits_)[b] = is_own ? splat(-kInfinity) : blocks(network.logits)[b];
        }
        for (int b = 0; b < box.n_blocks; ++b) blocks(change_)[b] = Floats{};
        float own = network.logits[label], rounding = network.rounding, size = 0;
        for (int move = 0;; ++move) {
            const int rival = argmax(logits_, n_labels);
            const float gap = logits_[rival] - own + 8 * rounding;
            if (gap <= 0) return true;
            if (move == kMoves) return false;
            const float *mine = layer.by_output.row(label), *theirs = layer.by_output.row(rival);
            const int j = steepest_concept(blocks(mine), blocks(theirs), box);
            const float needed = gap / merits_[j], left = budget_ - size;
            if (!(needed < left)) return false;
            // Overshooting the tie avoids a zigzag between two rivals.
            const float step =
                std::copysign(needed + kOvershoot * (left - needed), mine[j] - theirs[j]);
            const float before = change_[j];
            change_[j] = std::clamp(before + step, inside_ * box.down[j], inside_ * box.up[j]);
            size += std::abs(change_[j]) - std::abs(before);
            const float delta = (change_[j] - before) * box.inverse_cost[j];
            for (int b = 0; b < blocks_for(n_labels); ++b)
                blocks(logits_)[b] += delta * blocks(layer.by_input.row(j))[b];
            own += delta * mine[j];
            rounding += model_.rounding_scale[j] * std::abs(delta);
        }
    }

  private:
    static constexpr int kMoves = 10;
    static constexpr float kOvershoot = 0.15f;

    SENN_INLINE int steepest_concept(const Floats* own, const Floats* other, const Box& box) {
        for (int b = 0; b < box.n_blocks; ++b) {
            const Floats gain = (own[b] - other[b]) * blocks(box.inverse_cost)[b];
            const Floats change = blocks(change_)[b];
            blocks(merits_)[b] = max(where(change < inside_ * blocks(box.up)[b], gain),
                                     where(change > inside_ * blocks(box.down)[b], -gain));
            blocks(merits_)[b] = max(blocks(merits_)[b], 0.0f);
        }
        return argmax(merits_, model_.concepts());
    }

    const PackedModel& model_;
    const float budget_, inside_;
    Buffer logits_, change_, merits_;
};

}  // namespace senn::SENN_ISA
