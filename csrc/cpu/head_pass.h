// One pass of a sparse head over some rows, as in senn_fast/_paths/head_rows.py.
//
// Rows are transposed a tile at a time, so that each label reads only its own columns, as vectors.
#pragma once

#include "losses.h"

namespace senn::SENN_ISA {

template <class T>
class HeadTiles {
  public:
    static constexpr int kRows = 256;

    explicit HeadTiles(const HeadPass& pass)
        : pass_(pass),
          columns_(pass.columns + 1, kStride),
          targets_(pass.tasks, kStride),
          means_(pass.tasks, kStride),
          scaled_(pass.slots, kStride),
          loss_(make_loss<T>(pass.tasks > 1 ? Family::kMultinomial : Family::kLogistic,
                             rows_of(targets_), kRows)) {
        std::fill_n(columns_.row(pass.columns), kRows, T{1});
    }

    // Writes the outputs of the rows from `first` on, and adds their terms to `out`'s sums.
    void add(Index first, const HeadSums& out) {
        const int count = std::min<Index>(kRows, pass_.rows - first);
        transpose(static_cast<const T*>(pass_.values) + first * pass_.columns, count);
        predict(pass_.labels + first, count);
        std::copy_n(losses_.data(), count, static_cast<T*>(out.row_losses) + first);
        weights_.clear();
        std::copy_n(static_cast<const T*>(pass_.weights) + first, count, weights_.data());
        for (int task = 0; task < pass_.tasks; ++task) {
            if (out.means)
                std::copy_n(means_.row(task), count,
                            static_cast<T*>(out.means) + task * pass_.rows + first);
            if (out.correlations) correlate(task, out.correlations + Index{task} * pass_.slots);
            if (out.hessians)
                add_hessian(task, out.hessians + Index{task} * pass_.slots * pass_.slots);
        }
        mark_labels(pass_.labels + first, count, 0);
    }

  private:
    // A stride that is no power of 2 spreads the columns over the cache.
    static constexpr int kStride = kRows + BufferOf<T>::kPadding;
    static constexpr int kSums = 8;

    const T* column(Index task, int slot) const {
        return columns_.row(pass_.slot_columns[task * pass_.slots + slot]);
    }

    // Centres the rows. Beyond `count`, earlier rows stay, with a weight of 0.
    SENN_NOINLINE void transpose(const T* rows, int count) {
        const Index width = pass_.columns;
        const T* centre = static_cast<const T*>(pass_.centre);
        const auto copy = [&](int first_row, int end_row, Index first_column) {
            for (Index j = first_column; j < width; ++j)
                for (int i = first_row; i < end_row; ++i)
                    columns_.row(j)[i] = rows[i * width + j] - centre[j], keep_scalar();
        };
        constexpr int kLine = BufferOf<T>::kPadding;
        for (int i = 0; i < count; i += kLine) {
            Index j = 0;
            if constexpr (std::is_same_v<T, float>)
                for (; i + kLine <= count && j + 4 <= width; j += 4)
                    for (int part = i; part < i + kLine; part += kLanes) {
                        Floats four[4];
                        load_columns(rows + part * width + j, width, four, Lanes{});
                        for (int k = 0; k < 4; ++k)
                            store(columns_.row(j + k) + part, four[k] - centre[j + k]);
                    }
            copy(i, std::min(i + kLine, count), j);
        }
    }

    // A single task is the second of two labels.
    void mark_labels(const Index* labels, int count, T mark) {
        for (int i = 0; i < count; ++i)
            if (const Index task = labels[i] - (pass_.tasks == 1); task >= 0)
                targets_.row(task)[i] = mark;
    }

    SENN_NOINLINE void predict(const Index* labels, int count) {
        for (Index task = 0; task < pass_.tasks; ++task)
            for (int i = 0; i < kRows; i += kSums * kWidth<T>) {
                Vector<T> sums[kSums]{};
                for (int slot = 0; slot < pass_.sizes[task]; ++slot) {
                    const T coef = pass_.coefs[task * pass_.slots + slot];
                    if (coef == 0) continue;
                    const T* own = column(task, slot) + i;
#pragma GCC unroll 8
                    for (int k = 0; k < kSums; ++k)
                        sums[k] += coef * vector_at(own + k * kWidth<T>);
                }
#pragma GCC unroll 8
                for (int k = 0; k < kSums; ++k)
                    store(means_.row(task) + i + k * kWidth<T>, sums[k]);
            }
        mark_labels(labels, count, 1);
        loss_->predict(rows_of(means_), 0, kRows, losses_.data());
    }

    SENN_NOINLINE void correlate(int task, double* out) {
        for (int i = 0; i < kRows; i += kWidth<T>) {
            const Vector<T> residual =
                vector_at(targets_.row(task) + i) - vector_at(means_.row(task) + i);
            store(&by_row_[i], vector_at(&weights_[i]) * residual);
        }
        for (int slot = 0; slot < pass_.sizes[task]; ++slot)
            out[slot] += dot(column(task, slot), by_row_.data(), kRows);
    }

    // Adds to the entries on and above the diagonal, and to a few below it.
    SENN_NOINLINE void add_hessian(int task, double* out) {
        const int size = pass_.sizes[task];
        for (int i = 0; i < kRows; ++i) {
            const T mean = means_.row(task)[i];
            by_row_[i] = std::sqrt(weights_[i] * std::abs(mean * (1 - mean) + kFloor));
        }
        for (int slot = 0; slot < size; ++slot)
            for (int i = 0; i < kRows; i += kWidth<T>)
                store(scaled_.row(slot) + i,
                      vector_at(column(task, slot) + i) * vector_at(&by_row_[i]));
        const Strided<const T> scaled = rows_of(scaled_);
        const Strided<double> hessian{out, pass_.slots, size};
        for (int top = 0; top < size; top += kTileDepth) {
            const int end = std::min(top + kTileDepth, size);
            add_dots<T>(scaled.slice(top, size), scaled.slice(top, end), kRows,
                        hessian.slice(top, end).from_column(top));
        }
    }

    static constexpr T kFloor = std::numeric_limits<T>::epsilon();

    const HeadPass& pass_;
    MatrixOf<T> columns_;  // the last is the intercept's
    MatrixOf<T> targets_, means_, scaled_;
    BufferOf<T> weights_{kRows}, losses_{kRows}, by_row_{kRows};
    const std::unique_ptr<Loss<T>> loss_;
};

// Each thread sums its own tiles, so their number changes the last digits of a double.
template <class T>
void head_pass_of(const HeadPass& pass, const HeadSums& out) {
    const Index tiles = (pass.rows + HeadTiles<T>::kRows - 1) / HeadTiles<T>::kRows;
    const Index n_slots = Index{pass.tasks} * pass.slots;
    const double work = 4.0 * pass.rows * (n_slots + pass.columns);
    const int shares = std::min<Index>(threads_for(work, pass.threads), tiles);
    std::vector<Numbers> correlations(shares), hessians(shares);
    for_each_range(shares, shares, [&](int share, int) {
        HeadSums own = out;
        if (share > 0 && out.correlations) {
            correlations[share].resize(n_slots);
            own.correlations = correlations[share].data();
        }
        if (share > 0 && out.hessians) {
            hessians[share].resize(n_slots * pass.slots);
            own.hessians = hessians[share].data();
        }
        HeadTiles<T> worker(pass);
        for (Index tile = share; tile < tiles; tile += shares)
            worker.add(tile * HeadTiles<T>::kRows, own);
    });
    for (const Numbers& part : correlations)
        add_multiple(out.correlations, 1, part.data(), part.size());
    for (const Numbers& part : hessians) add_multiple(out.hessians, 1, part.data(), part.size());
}

void head_pass(const HeadPass& pass, const HeadSums& out) {
    if (pass.is_double) head_pass_of<double>(pass, out);
    else head_pass_of<float>(pass, out);
}

}  // namespace senn::SENN_ISA
