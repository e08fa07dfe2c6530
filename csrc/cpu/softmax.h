// The label rules that read the softmax alone; conformal/_softmax.py defines them. Nothing is
// sorted. Masses are summed from the tail, where floats keep their digits.
#pragma once

#include "functions.h"
#include "terms.h"

namespace senn::SENN_ISA {

class SoftmaxRow {
  public:
    SoftmaxRow(const SoftmaxRule& rule, int labels)
        : rule_(rule),
          labels_(labels),
          logits_(labels, -kInfinity),
          weights_(labels),
          undecided_(labels) {}

    __attribute__((noinline)) void load(const float* logits, double uniform) {
        std::copy_n(logits, labels_, logits_.data());
        uniform_ = uniform;
        top_ = argmax(logits_, labels_);
        const Floats* row = blocks(logits_);
        const float largest = logits[top_];
        Floats *weights = blocks(weights_), rest{};
        for (int b = 0, n = blocks_for(labels_); b < n; ++b) {
            weights[b] = where(numbers(b) < labels_, exp_negative(row[b] - largest));
            rest += where(numbers(b) != top_, weights[b]);
        }
        total_ = 1.0 + sum_of(rest);
    }

    SENN_INLINE double score(int label) const {
        return rule_.is_ranked ? ranked_score(label) : 1 - weights_[label] / total_;
    }

    // Marks the labels whose score is within the threshold.
    void fill_set(double threshold, bool* __restrict set) {
        if (!rule_.is_ranked) {
            const float* weights = weights_.data();
            for (int m = 0, n = labels_; m < n; ++m) set[m] = 1 - weights[m] / total_ <= threshold;
            return;
        }
        // Scores rise with the rank, so the set's last label is found as in quickselect.
        int inside = -1, outside = -1;
        for (int pivot = top_;; pivot = undecided_.row(undecided_.size() / 2)) {
            (ranked_score(pivot) <= threshold ? inside : outside) = pivot;
            if (inside < 0) break;
            undecided_.clear();
            for (int b = 0; b < blocks_for(labels_); ++b) {
                const Ints before = outside < 0 ? numbers(b) < labels_
                                                : ~behind(b, outside) & (numbers(b) != outside);
                undecided_.add_block(b, true_lanes(behind(b, inside) & before), Floats{});
            }
            if (!undecided_.size()) break;
        }
        const float *logits = logits_.data(), last = inside < 0 ? kInfinity : logits[inside];
        for (int m = 0, n = labels_; m < n; ++m)
            set[m] = (logits[m] > last) | ((logits[m] == last) & (m <= inside));
    }

  private:
    static SENN_INLINE Ints numbers(int b) { return lane_numbers(Lanes{}) + b * kLanes; }

    // Ties go to the lower index.
    SENN_INLINE Ints behind(int b, int label) const {
        const Floats logits = blocks(logits_)[b];
        return numbers(b) > label ? logits <= logits_[label] : logits < logits_[label];
    }

    // One label's `with` is the `after` of the one ahead of it, so rounding cannot swap scores.
    __attribute__((noinline)) double ranked_score(int label) const {
        Floats after{}, with{}, ahead{};
        for (int b = 0, n = blocks_for(labels_); b < n; ++b) {
            const Ints is_behind = behind(b, label), is_with = is_behind | (numbers(b) == label);
            after += where(is_behind, blocks(weights_)[b]);
            with += where(is_with, blocks(weights_)[b]);
            ahead += where(~is_with, splat(1));
        }
        const double n_ahead = sum_of(ahead);
        if (rule_.rank_weight > 0)
            return n_ahead ? 1 / total_ + (n_ahead - 1 + uniform_) * rule_.rank_weight
                           : uniform_ / total_;
        const double tail = sum_of(after) + (1 - uniform_) * weights_[label];
        const double mass = 1 - (n_ahead ? std::min<double>(tail, sum_of(with)) : tail) / total_;
        return mass + rule_.penalty * std::max(n_ahead + 1 - rule_.free_ranks, 0.0);
    }

    const SoftmaxRule rule_;
    const int labels_;
    Buffer logits_, weights_;  // the top label's weight is 1
    Terms undecided_;
    double uniform_ = 0, total_ = 1;
    int top_ = 0;
};

void softmax_scores(const SoftmaxTask& task, const Index* labels, double* scores) {
    SoftmaxRow row(task.rule, task.labels);
    for (Index i = 0; i < task.rows; ++i) {
        row.load(task.logits + i * task.labels, task.uniform[i]);
        if (labels) scores[i] = row.score(static_cast<int>(labels[i]));
        else
            for (int m = 0; m < task.labels; ++m) scores[i * task.labels + m] = row.score(m);
    }
}

void softmax_sets(const SoftmaxTask& task, const double* thresholds, bool* sets) {
    SoftmaxRow row(task.rule, task.labels);
    for (Index i = 0; i < task.rows; ++i) {
        row.load(task.logits + i * task.labels, task.uniform[i]);
        row.fill_set(thresholds[i], sets + i * task.labels);
    }
}

}  // namespace senn::SENN_ISA
