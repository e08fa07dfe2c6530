// The prototype score: gradient descent on |cross-entropy - max_loss| inside the box.
#pragma once

#include "objective.h"
#include "projection.h"

namespace senn::SENN_ISA {

class PrototypeSearch {
  public:
    PrototypeSearch(MarginObjective& objective, float max_loss, int steps, float step_size)
        : best(objective.network.model.concepts()),
          objective_(objective),
          labels_(objective.network.model.labels()),
          max_loss_(max_loss),
          steps_(steps),
          step_size_(step_size),
          softmax_(labels_),
          weights_(labels_) {}

    float run() {
        const Box& box = objective_.box;
        best.clear();
        for (int step = 0; step < steps_; ++step) {
            objective_.move_to(best);
            const float excess = loss_and_gradient() - max_loss_;
            const float stride = step_size_ * ((excess > 0) - (excess < 0));
            for (int b = 0; b < box.n_blocks; ++b) {
                const Floats gradient =
                    blocks(objective_.network.gradient)[b] * blocks(objective_.slope)[b];
                blocks(best)[b] =
                    clamp(blocks(best)[b] - stride * blocks(objective_.metric)[b] * gradient,
                          blocks(box.down)[b], blocks(box.up)[b]);
            }
        }
        return l1_norm(best, box.n_blocks);
    }

    Buffer best;

  private:
    // Returns the cross-entropy, and leaves its gradient in the network.
    float loss_and_gradient() {
        const Buffer& logits = objective_.network.logits;
        const float top = logits[argmax(logits, labels_)];
        Floats totals{};
        for (int b = 0; b < blocks_for(labels_); ++b)
            totals += blocks(softmax_)[b] = exp_negative(blocks(logits)[b] - top);
        const float total = sum_of(totals);
        weights_.clear();
        for (int m = 0; m < labels_; ++m)
            weights_.add(m, softmax_[m] / total - (m == objective_.label));
        objective_.network.backward(weights_);
        return std::log(total) + (top - logits[objective_.label]);
    }

    MarginObjective& objective_;
    const int labels_;
    const float max_loss_;
    const int steps_;
    const float step_size_;
    Buffer softmax_;
    SparseVector weights_;
};

void prototype(const PackedModel& model, const Pairs& pairs, float max_loss, int steps,
               float step_size, SearchOutput output) {
    search_pairs<PrototypeSearch>(model, pairs, output, max_loss, steps, step_size);
}

}  // namespace senn::SENN_ISA
