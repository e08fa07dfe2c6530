// The rows that a Hessian is formed from: all, or a sample that favours those of large weight.
#pragma once

#include "doubles.h"

namespace senn::SENN_ISA {

template <class T>
class RowSample {
  public:
    // A row of a weight above some level is always taken. The others are taken at even steps of
    // their summed weight, each with the weight of one step.
    RowSample(const T* weights, int n_rows, double wanted) : is_whole_(wanted >= n_rows) {
        const double level =
            is_whole_ ? 0 : std::accumulate(weights, weights + n_rows, 0.0) / wanted;
        double owed = level / 2;
        for (int i = 0; i < n_rows; ++i) {
            if (weights[i] < level) {
                owed += weights[i];
                if (owed < level) continue;
                owed -= level;
            }
            rows_.push_back(i);
            scales_.push_back(std::sqrt(std::max<T>(weights[i], level)));
        }
    }

    bool is_whole() const { return is_whole_; }
    Index size() const { return rows_.size(); }

    // Writes `count` of a column's values in the sample, centred and times their weights' roots.
    void centre_and_scale(const T* column, T centre, Index first, Index count, T* out) const {
        const T* scales = scales_.data() + first;
        Index i = 0;
        for (; is_whole_ && i + kWidth<T> <= count; i += kWidth<T>)
            store(out + i, (vector_at(column + first + i) - centre) * vector_at(scales + i));
        for (; i < count; ++i)
            out[i] = (column[rows_[first + i]] - centre) * scales[i], keep_scalar();
    }

  private:
    bool is_whole_;
    std::vector<int> rows_;
    std::vector<T> scales_;
};

}  // namespace senn::SENN_ISA
