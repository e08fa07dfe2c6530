// The top-k score. Each lane takes one row, and keeps its k + 1 largest values with branch-free
// min and max. The last of them shows whether a tie straddles the cut, which is then settled
// exactly.
#pragma once

#include "functions.h"

namespace senn::SENN_ISA {

class Scorer {
  public:
    explicit Scorer(const ScoreTask& task)
        : task_(task),
          width_(task.concepts),
          kept_(task.k <= kMostInLanes ? task.k + 1 : 1),
          leaders_(std::max(kept_, kMostInRegisters) * kLanes),
          scratch_(task.k > kMostInLanes ? width_ : 0) {}

    // Scores kLanes rows. All three arrays may be read for kLanes entries past their end.
    Floats score(const float* rows, const Index* index, const std::uint8_t* mask) {
        const Ints finite = find_leaders<2>(rows);
        const int k = task_.k;
        Floats scores{};
        unsigned undecided = (1u << kLanes) - 1;
        if (task_.tail_weight == 0 && !mask && k <= kMostInLanes) {
            // The leaders' values are enough, unless the true concept is tied at the cut.
            Floats truth{};
            for (int i = 0; index && i < kLanes; ++i) truth[i] = rows[i * width_ + index[i]];
            scores = k ? sum_leaders(truth, index != nullptr) : sigmoid(-truth);
            const Floats* leaders = blocks(leaders_);
            undecided = k && index ? true_lanes((truth == leaders[k - 1]) & (truth == leaders[k])) : 0;
        }
        for (undecided &= true_lanes(finite); undecided; undecided &= undecided - 1) {
            const int i = __builtin_ctz(undecided);
            scores[i] = sum_row(rows + i * width_, find_cut(rows + i * width_, i),
                                index ? index + i : nullptr, mask ? mask + i * width_ : nullptr);
        }
        return finite ? scores : splat(std::numeric_limits<float>::quiet_NaN());
    }

  private:
    static constexpr int kMostInRegisters = 10, kMostInLanes = 128;

    // A concept leads if it is above `value`, or equal to it and not after `last`.
    struct Cut {
        float value;
        int last;
    };

    // Fills `leaders_`, largest first, and returns which rows are finite.
    template <int kKept>
    SENN_INLINE Ints find_leaders(const float* rows) {
        if constexpr (kKept > kMostInRegisters) {
            return scan(rows, blocks(leaders_), kept_);
        } else {
            if (kept_ > kKept) return find_leaders<kKept + 2>(rows);
            Floats leaders[kKept];
            const Ints finite = scan(rows, leaders, kKept);
            for (int i = 0; i < kKept; ++i) blocks(leaders_)[i] = leaders[i];
            return finite;
        }
    }

    SENN_INLINE Ints scan(const float* rows, Floats* leaders, int kept) const {
        for (int i = 0; i < kept; ++i) leaders[i] = splat(-kInfinity);
        Ints poison{};  // x - x has no bit set unless x is NaN or infinite
        const Index width = width_;
        for (Index first = 0; first < width; first += kLanes) {
            Floats columns[kLanes];
#pragma GCC unroll 16
            for (int i = 0; i < kLanes; ++i) columns[i] = load<Floats>(rows + i * width + first);
            transpose(columns, Lanes{});
            // The hardware does not foresee this pattern, so fetch the rows two groups ahead.
#pragma GCC unroll 16
            for (int i = 0; i < kLanes * kLanes; i += 16)
                __builtin_prefetch(rows + (2 * width + first) * kLanes + i);
#pragma GCC unroll 16
            for (int j = 0; j < kLanes; ++j) {
                if (first + j >= width) break;
                Floats value = columns[j];
                poison |= (Ints)(value - value);
#pragma GCC unroll 10
                for (int i = 0; i < kept; ++i) {
                    const Floats leader = leaders[i];
                    leaders[i] = max(leader, value);
                    value = min(leader, value);
                }
            }
        }
        return poison == 0;
    }

    SENN_INLINE Floats sum_leaders(Floats truth, bool has_truth) const {
        Floats total{};
        Ints seen{};
        for (int i = 0; i < task_.k; ++i) {
            const Floats value = blocks(leaders_)[i];
            const Ints is_true = has_truth ? (value == truth) & ~seen : ~Ints{};
            seen |= is_true;
            total += sigmoid(is_true ? -value : value);
        }
        return total;
    }

    Cut find_cut(const float* row, int lane) {
        const int k = task_.k;
        if (k == 0) return {kInfinity, -1};
        float value;
        if (k <= kMostInLanes) {
            value = blocks(leaders_)[k - 1][lane];
            if (value > blocks(leaders_)[k][lane]) return {value, task_.concepts};
        } else {
            std::copy_n(row, width_, scratch_.begin());
            std::nth_element(scratch_.begin(), scratch_.end() - k, scratch_.end());
            value = scratch_[width_ - k];
        }
        int places = k, last = -1;
        for (int j = 0; j < width_; ++j) places -= row[j] > value;
        while (places > 0) places -= row[++last] == value;
        return {value, last};
    }

    float sum_row(const float* row, Cut cut, const Index* index, const std::uint8_t* mask) const {
        Floats total{};
        for (int first = 0; first < width_; first += kLanes) {
            const Ints column = lane_numbers(Lanes{}) + first;
            const Floats value = load<Floats>(row + first);
            Ints leads = (value > cut.value) | ((value == cut.value) & (column <= cut.last));
            Ints is_true = leads;
            if (index) is_true = column == static_cast<int>(*index);
            if (mask) is_true = __builtin_convertvector(load<Bytes>(mask + first), Ints) != 0;
            if (task_.k == 0) leads = is_true;
            const Floats error = sigmoid(is_true ? -value : value);
            total += where(column < task_.concepts, leads ? error : task_.tail_weight * error);
        }
        return sum_of(total);
    }

    const ScoreTask& task_;
    const Index width_;
    const int kept_;
    Buffer leaders_;
    std::vector<float> scratch_;
};

// Returns a copy of the rows from `first` on, followed by zeros.
template <class T>
std::vector<T> padded_rest(const T* values, Index first, Index rows, Index width) {
    if (!values) return {};
    std::vector<T> rest((rows - first + kLanes) * width + kLanes);
    std::copy(values + first * width, values + rows * width, rest.begin());
    return rest;
}

void topk_score(const ScoreTask& task, float* scores) {
    Scorer scorer(task);
    const Index width = task.concepts;
    const auto score_rows = [&](const float* rows, const Index* index, const std::uint8_t* mask,
                                Index count, float* out) {
        for (Index i = 0; i < count; i += kLanes) {
            const Floats group = scorer.score(rows + i * width, task.true_index ? index + i : nullptr,
                                              task.true_mask ? mask + i * width : nullptr);
            std::memcpy(out + i, &group, std::min<Index>(kLanes, count - i) * sizeof(float));
        }
    };
    // The scorer reads a little past each row, so the last rows are scored from a padded copy.
    const Index safe = std::max<Index>(0, task.rows - 1 - kLanes / width) / kLanes * kLanes;
    score_rows(task.activations, task.true_index, task.true_mask, safe, scores);
    score_rows(padded_rest(task.activations, safe, task.rows, width).data(),
               padded_rest(task.true_index, safe, task.rows, 1).data(),
               padded_rest(task.true_mask, safe, task.rows, width).data(), task.rows - safe,
               scores + safe);
}

}  // namespace senn::SENN_ISA
