// The label rules that read the softmax alone; conformal/rules/softmax.py defines them.
// Nothing is sorted. Masses are summed from the tail, where floats keep their digits.
#pragma once

#include "functions.h"

namespace senn::SENN_ISA {

class SoftmaxRow {
  public:
    SoftmaxRow(const SoftmaxRule& rule, int labels)
        : rule_(rule), labels_(labels), logits_(labels, -kInfinity), weights_(labels) {}

    // `end` is that of the array which holds the row.
    SENN_INLINE void read(const float* logits, const float* end, double uniform) {
        const int last = blocks_for(labels_) - 1;
        Floats *row = blocks(logits_), top = splat(-kInfinity);
        for (int b = 0; b < last; ++b) top = max(top, row[b] = load<Floats>(logits + b * kLanes));
        if (end - logits >= (last + 1) * kLanes) {
            const Floats values = load<Floats>(logits + last * kLanes);
            row[last] = numbers(last) < labels_ ? values : splat(-kInfinity);
        } else {
            std::copy_n(logits, labels_, logits_.data());
        }
        largest_ = max_of(max(top, row[last])), uniform_ = uniform;
    }

    // Call this after `read`. Never inlined: scores and sets must round alike.
    SENN_NOINLINE void weigh() {
        const Floats* row = blocks(logits_);
        const int n = blocks_for(labels_);
        const float largest = largest_;
        Floats *weights = blocks(weights_), rest{};
        Ints tied = Ints{} + n;
        for (int b = 0; b < n; ++b) {
            const Floats logits = row[b];
            const Floats weight = where(logits > -kInfinity, exp_negative(logits - largest));
            weights[b] = weight;
            rest += where(logits < largest, weight), tied += logits < largest;
        }
        total_ = static_cast<double>(sum_of(__builtin_convertvector(tied, Floats))) + sum_of(rest);
    }

    // Stands in for `weigh`, in a third of the time and to within kRoughError of each weight.
    SENN_INLINE void weigh_roughly() {
        constexpr float kDropsFraction = 0x1.8p23f, kLog2E = 1.442695041f;
        const float largest = largest_;
        const Floats* row = blocks(logits_);
        Floats *weights = blocks(weights_), total{};
        for (int b = 0, n = blocks_for(labels_); b < n; ++b) {
            const Floats x = max(row[b] - largest, -60.0f), power = x * kLog2E + kDropsFraction;
            const Floats r = x * kLog2E - (power - kDropsFraction);
            const Floats series = 0.9999281f + r * (0.693261f + r * (0.2426111f + r * 0.0551717f));
            total += weights[b] = (Floats)((Ints)series + (Ints)((Bits)power << 23));
        }
        total_ = sum_of(total);
    }

    // Fills LAC's set from rough weights, and returns whether exact ones are sure to give the same.
    SENN_INLINE bool fill_set_roughly(double threshold, bool* __restrict set) const {
        if (!(threshold >= 0 && threshold < 1 - 1e-10)) return false;
        const float least = (1 - threshold) * total_;
        const float doubt = least * (3 * kRoughError + 1e-7f * labels_);
        const float* weights = weights_.data();
        for (int m = 0, n = labels_; m < n; ++m) set[m] = weights[m] >= least;
        Ints is_close{};
        for (int b = 0, n = blocks_for(labels_); b < n; ++b)
            is_close |= (Ints)abs(blocks(weights)[b] - least) < load<std::int32_t>(&doubt);
        return !true_lanes(is_close);
    }

    SENN_INLINE double score(int label) const {
        return rule_.is_ranked ? ranked_score(label) : lac_score(weights_[label]);
    }

    // Marks the labels whose score is within the threshold. Only borderline ones are scored.
    SENN_INLINE void fill_set(double threshold, bool* __restrict set) const {
        if (!rule_.is_ranked) {
            const float *weights = weights_.data(), least = least_weight(threshold);
            for (int m = 0, n = labels_; m < n; ++m) set[m] = weights[m] >= least;
            return;
        }
        const Bracket bracket = bisect(threshold);
        const float *logits = logits_.data(), largest = largest_;
        for (int m = 0, n = labels_; m < n; ++m) set[m] = largest - logits[m] < bracket.near;
        for (int b = 0; b < blocks_for(labels_); ++b) {
            const Ints is_open =
                (gaps(b) >= bracket.near) & (gaps(b) <= bracket.far) & (numbers(b) < labels_);
            for (unsigned open = true_lanes(is_open); open; open &= open - 1) {
                const int m = b * kLanes + __builtin_ctz(open);
                set[m] = score(m) <= threshold;
            }
        }
    }

  private:
    using Bits = std::uint32_t __attribute__((vector_size(sizeof(Ints))));

    static constexpr float kRoughError = 1e-4f;
    static constexpr double kMargin = 1e-13;
    static constexpr int kMostProbes = 32;

    // Labels less than `near` below the top logit are in the set; those beyond `far` are not.
    struct Bracket {
        float near, far;
    };

    static SENN_INLINE Ints numbers(int b) { return lane_numbers(Lanes{}) + b * kLanes; }
    SENN_INLINE Floats gaps(int b) const { return largest_ - blocks(logits_)[b]; }

    SENN_INLINE double lac_score(float weight) const { return 1 - weight / total_; }

    // Returns the least weight whose LAC score is within the threshold. It bisects on the bits.
    SENN_INLINE float least_weight(double threshold) const {
        const auto passes = [&](int bits) { return lac_score(load<float>(&bits)) <= threshold; };
        const float guess = std::clamp((1 - threshold) * total_, 1e-30, 2.0);
        int low = load<int>(&guess) - 1, high = low + 2;
        if (passes(low) || !passes(high)) low = 0, high = 0x40000000;
        while (high - low > 1) {
            const int middle = low + (high - low) / 2;
            const bool is_within = passes(middle);
            high = is_within ? middle : high, low = is_within ? low : middle;
        }
        return load<float>(&high);
    }

    SENN_INLINE Bracket bisect(double threshold) const {
        Bracket bracket{0, kInfinity};
        float n_near = 0, n_far = labels_;
        const double share = 1 / total_, rounding = 1e-7 * (labels_ + 16);
        for (int probe = 0; probe < kMostProbes && n_far - n_near > 1; ++probe) {
            const float cut = std::min((bracket.near + bracket.far) / 2, 2 * bracket.near + 4);
            Floats beyond{};
            Ints within{};
            for (int b = 0, n = blocks_for(labels_); b < n; ++b) {
                beyond += where(gaps(b) >= cut, blocks(weights_)[b]);
                within -= gaps(b) < cut;
            }
            const float count = sum_of(__builtin_convertvector(within, Floats));
            const double tail = sum_of(beyond) * share;
            // No score within the cut is above this, and none beyond it is below.
            const double between = rule_.rank_weight > 0 ? share + (count - 1) * rule_.rank_weight
                                                         : 1 - tail + penalty(count);
            if (std::abs(between - threshold) <= rounding * tail + kMargin * (1 + between)) break;
            if (between < threshold) bracket.near = cut, n_near = count;
            else bracket.far = cut, n_far = count;
        }
        return bracket;
    }

    SENN_INLINE double penalty(double rank) const {
        return rule_.penalty * std::max(rank - rule_.free_ranks, 0.0);
    }

    // Marks the labels that rank below `label`. Ties go to the lower index.
    SENN_INLINE Ints behind(int b, int label) const {
        const Floats logits = blocks(logits_)[b];
        return numbers(b) > label ? logits <= logits_[label] : logits < logits_[label];
    }

    // Returns the APS, RAPS or SAPS score.
    // One label's `with` is the `after` of the one ahead of it, so rounding cannot swap scores.
    SENN_NOINLINE double ranked_score(int label) const {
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
        return mass + penalty(n_ahead + 1);
    }

    const SoftmaxRule rule_;
    const int labels_;
    Buffer logits_, weights_;  // the top label's weight is 1
    double uniform_ = 0, total_ = 1;
    float largest_ = 0;
};

// Calls `use(row, i)` for each row. A step waits long for the one before it, so a few rows take
// each step together.
template <bool kRoughly = false, class Use>
SENN_INLINE void for_each_softmax(const SoftmaxTask& task, Use use) {
    constexpr Index kTogether = 4;
    std::vector<SoftmaxRow> rows(std::min(kTogether, task.rows), {task.rule, task.labels});
    const float* end = task.logits + task.rows * task.labels;
    for (Index first = 0; first < task.rows; first += kTogether) {
        const int count = std::min(kTogether, task.rows - first);
        for (int i = 0; i < count; ++i)
            rows[i].read(task.logits + (first + i) * task.labels, end, task.uniform[first + i]);
        for (int i = 0; i < count; ++i) kRoughly ? rows[i].weigh_roughly() : rows[i].weigh();
        for (int i = 0; i < count; ++i) use(rows[i], first + i);
    }
}

void softmax_scores(const SoftmaxTask& task, const Index* labels, double* scores) {
    for_each_softmax(task, [&](const SoftmaxRow& row, Index i) {
        if (labels) scores[i] = row.score(static_cast<int>(labels[i]));
        else
            for (int m = 0; m < task.labels; ++m) scores[i * task.labels + m] = row.score(m);
    });
}

void softmax_sets(const SoftmaxTask& task, const double* thresholds, bool* sets) {
    if (!task.rule.is_ranked)
        return for_each_softmax<true>(task, [&](SoftmaxRow& row, Index i) {
            bool* set = sets + i * task.labels;
            if (row.fill_set_roughly(thresholds[i], set)) return;
            row.weigh();
            row.fill_set(thresholds[i], set);
        });
    for_each_softmax(task, [&](const SoftmaxRow& row, Index i) {
        row.fill_set(thresholds[i], sets + i * task.labels);
    });
}

}  // namespace senn::SENN_ISA
