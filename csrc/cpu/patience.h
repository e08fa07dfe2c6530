// Takes a row's labels in the order of their logits, until so many in a row have missed; see
// _search/patience.py.
#pragma once

#include "simd.h"

namespace senn::SENN_ISA {

class Patience {
  public:
    Patience(int labels, int most_misses)
        : labels_(labels), most_misses_(most_misses), unranked_(labels) {}

    // Returns whether all logits are finite. They are padded with -inf.
    SENN_INLINE bool load(const Buffer& logits) {
        int n_finite = 0;
        for (int b = 0; b < blocks_for(labels_); ++b) {
            blocks(unranked_)[b] = blocks(logits)[b];
            n_finite += __builtin_popcount(true_lanes(abs(blocks(logits)[b]) < kInfinity));
        }
        rank_ = misses_ = 0;
        return n_finite == labels_;
    }

    SENN_INLINE bool has_next() const { return rank_ < labels_ && misses_ < most_misses_; }
    SENN_INLINE int next() const { return argmax(unranked_, labels_); }

    SENN_INLINE void record(int label, bool is_hit) {
        Floats& block = blocks(unranked_)[label / kLanes];
        block = lane_numbers(Lanes{}) == label % kLanes ? splat(-kInfinity) : block;
        ++rank_;
        misses_ = is_hit ? 0 : misses_ + 1;
    }

  private:
    int labels_, most_misses_;
    Buffer unranked_;
    int rank_ = 0, misses_ = 0;
};

}  // namespace senn::SENN_ISA
