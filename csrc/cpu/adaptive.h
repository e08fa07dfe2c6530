// The adaptive search for the smallest change that makes a label win.
#pragma once

#include "objective.h"
#include "projection.h"

namespace senn::SENN_ISA {

class AdaptiveSearch {
  public:
    AdaptiveSearch(MarginObjective& objective, Schedule schedule, float stop_radius)
        : best(objective.network.model.concepts()),
          stop_radius(stop_radius),
          objective_(objective),
          box_(objective.box),
          schedule_(schedule),
          concepts_(objective.network.model.concepts()),
          decay_(std::pow(schedule.last_step / schedule.first_step, 1.0f / (schedule.steps - 1))),
          change_(concepts_),
          heading_(concepts_),
          targets_(concepts_),
          merits_(concepts_),
          opened_(concepts_),
          ones_(concepts_, 1),
          projection_(concepts_) {}

    float run() {
        radius_ = kInfinity;
        best.clear();
        const PackedModel& model = objective_.network.model;
        const int n_built = schedule_.starts * (model.may_hide_sigmoid ? 2 : 1);
        for (int start = 0; start <= n_built; ++start) {
            change_.clear();
            if (start % schedule_.starts == 0) opened_.clear();
            if (start < n_built) build_start(model.sigmoid || start >= schedule_.starts);
            descend();
            if (radius_ <= stop_radius) return radius_;
        }
        if (radius_ < kInfinity) pull_back();
        return radius_;
    }

    Buffer best;
    float stop_radius;

  private:
    // Moves one concept at a time until the label wins. No two starts open with the same.
    void build_start(bool assumes_sigmoid) {
        for (int move = 0; move < schedule_.moves; ++move) {
            const float gap = -objective_.margin_after(change_);
            if (!(gap > 0)) return;
            const Floats* gradient = objective_.margin_gradient();
            for (int b = 0; b < box_.n_blocks; ++b) {
                const Floats merit = plan_moves(b, gap, gradient[b], assumes_sigmoid);
                blocks(merits_)[b] = move ? merit : where(blocks(opened_)[b] == 0, merit);
            }
            const int chosen = argmax(merits_, concepts_);
            if (!(merits_[chosen] > 0)) return;
            change_[chosen] = targets_[chosen];
            if (move == 0) opened_[chosen] = 1;
        }
    }

    // Sets where each concept would go to close the gap alone, and returns that move's merit.
    SENN_INLINE Floats plan_moves(int b, float gap, Floats gradient, bool assumes_sigmoid) {
        const Floats now = blocks(objective_.activations)[b];
        if (assumes_sigmoid && !objective_.network.model.sigmoid) {  // the head hides it
            const SigmoidPair pair = sigmoid_pair(now);
            gradient /= pair.p * pair.q;
        }
        const Ints rises = gradient > 0;
        Floats wanted = min(schedule_.overshoot * gap / max(abs(gradient), kTiny), 1 / kTiny);
        Floats goal, gain;
        if (assumes_sigmoid) {
            const SigmoidPair pair = sigmoid_pair(now);
            wanted = min(wanted, schedule_.headroom * (rises ? pair.q : pair.p));
            goal = box_.clamp_to_limits(b, shifted(pair, rises ? wanted : -wanted));
            gain = gradient * (sigmoid(goal) - pair.p);
        } else {
            goal = box_.clamp_to_limits(b, now + (rises ? wanted : -wanted));
            gain = gradient * (goal - now);
        }
        blocks(targets_)[b] = box_.change_to(b, goal);
        const Floats price = abs(blocks(targets_)[b] - blocks(change_)[b]);
        const Floats merit = gain / price * (gain / (gain + schedule_.least_share * gap));
        return where((gain > 0) & (price > 0) & (blocks(change_)[b] * gradient >= 0), merit);
    }

    // Steps along the gradient, and projects onto the radius at which the margin should be 0.
    void descend() {
        const int n = box_.n_blocks;
        Floats *change = blocks(change_), *heading = blocks(heading_);
        const Floats* slope = blocks(objective_.slope);
        heading_.clear();
        float rate = schedule_.first_step, shrunk = 0;
        for (int step = 0; step < schedule_.steps; ++step, rate *= decay_) {
            const float margin = objective_.margin_after(change_), size = l1_norm(change_, n);
            Floats distance{};
            for (int b = 0; b < n; ++b) distance += abs(change[b] - blocks(best)[b]);
            if (margin >= 0 && size < radius_) {
                radius_ = size;
                best = change_;
            }
            if (radius_ <= stop_radius ||
                (step && sum_of(distance) < schedule_.settled * rate * size))
                return;

            const Floats* gradient = objective_.margin_gradient();
            Floats steep = splat(kTiny);
            for (int b = 0; b < n; ++b) {
                const Floats g = gradient[b] * slope[b];
                steep = max(
                    steep, max(where(change[b] < schedule_.near_limit * blocks(box_.up)[b], g),
                               where(change[b] > schedule_.near_limit * blocks(box_.down)[b], -g)));
            }
            const float scale = 1 / max_of(steep), shortfall = -margin * scale;

            float radius = size + std::clamp(shortfall, -size / 2, 2 * size);
            if (margin < 0) radius += (radius_ < kInfinity ? schedule_.push : 1) * rate * size;
            if (!(size > 0)) radius = std::min(shortfall, radius_ / 4);
            radius = std::clamp(radius, 0.0f, 1 / kTiny);

            const float momentum = step ? schedule_.momentum : 0;
            const float largest = schedule_.largest_direction;
            for (int b = 0; b < n; ++b) {
                const Floats direction = clamp(gradient[b] * slope[b] * scale, -largest, largest);
                heading[b] = direction + momentum * (heading[b] - direction);
                change[b] += rate * radius * heading[b];
            }
            const float stride = std::max(rate * radius, kTiny);
            shrunk = projection_.apply(change_, radius, box_, ones_, shrunk * stride) / stride;
        }
    }

    // Bisects for the point at which the best change, scaled down, stops winning.
    void pull_back() {
        float loses = 0.5f, wins = 1;
        for (int round = 0; round < schedule_.bisections; ++round) {
            const float middle = (loses + wins) / 2;
            for (int b = 0; b < box_.n_blocks; ++b) blocks(change_)[b] = middle * blocks(best)[b];
            (objective_.margin_after(change_) >= 0 ? wins : loses) = middle;
        }
        for (int b = 0; b < box_.n_blocks; ++b) blocks(best)[b] *= wins;
        radius_ *= wins;
    }

    MarginObjective& objective_;
    const Box& box_;
    const Schedule schedule_;
    const int concepts_;
    const float decay_;
    float radius_ = kInfinity;  // the size of `best`
    Buffer change_, heading_, targets_, merits_, opened_, ones_;
    Projection projection_;
};

void adaptive(const PackedModel& model, const Pairs& pairs, const Schedule& schedule,
              float stop_radius, SearchOutput output) {
    search_pairs<AdaptiveSearch>(model, pairs, output, schedule, stop_radius);
}

}  // namespace senn::SENN_ISA
