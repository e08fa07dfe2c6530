// A penalised regression's passes over the rows: gradient, Hessian and duality gap.
//
// Threads share out the results and never the terms of a sum, so their number changes nothing.
#pragma once

#include "losses.h"
#include "row_sample.h"

namespace senn::SENN_ISA {

// What does not depend on how the columns are stored.
template <class T>
class RegressionOf : public Regression {
  public:
    explicit RegressionOf(const Glm& glm)
        : glm_(glm),
          fits_(glm.problems * glm.tasks),
          targets_(padded_copy(glm.targets, glm.tasks)),
          weights_(padded_copy(glm.weights, glm.problems)),
          scratch_(fits_, glm.rows),
          trial_{scratch_, weights_},
          point_(trial_),
          loss_(make_loss<T>(glm.family, rows_of(targets_), padded_rows())) {}

    void evaluate(Iterate& trial) override {
        predict(trial);
        for_each_problem([&](int problem) { weigh_residuals(trial, problem); });
        correlate(trial);
    }

    void accept_trial() override { std::swap(point_, trial_); }

    Numbers gaps(const Iterate& point, double alpha) override {
        Numbers gaps(glm_.problems);
        for_each_problem([&](int problem) {
            const double scale = glm_.penalty.dual_scale(point.correlations_of(problem), alpha);
            T* values = scratch_.row(problem);
            loss_->dual_values(tasks_of(point_.means, problem), scale, values);
            const double dual = weighted_sum(values, weights_.row(problem), padded_rows());
            // Zero residuals are a dual point too, of value 0.
            gaps[problem] = std::max(point.objective(problem, alpha) - (dual > 0 ? dual : 0), 0.0);
        });
        return gaps;
    }

    void copy_row_losses(void* out) const override {
        for (Index k = 0; k < glm_.problems; ++k)
            std::copy_n(point_.losses.row(k), glm_.rows, static_cast<T*>(out) + k * glm_.rows);
    }

  protected:
    // Sets the trial's means and row losses.
    virtual void predict(const Iterate& trial) = 0;
    // Sets its correlations with the weighted residuals in `scratch_`.
    virtual void correlate(Iterate& trial) = 0;

    struct ByRow {
        MatrixOf<T> means, losses;
    };

    // Reading a value from memory takes about as long as this many multiplications.
    static constexpr int kCostOfReading = 8;

    Index padded_rows() const { return BufferOf<T>::padded(glm_.rows); }

    SENN_NOINLINE MatrixOf<T> padded_copy(const void* values, int count) const {
        MatrixOf<T> matrix(count, glm_.rows);
        for (Index k = 0; k < count; ++k)
            std::copy_n(static_cast<const T*>(values) + k * glm_.rows, glm_.rows, matrix.row(k));
        return matrix;
    }

    Strided<T> tasks_of(MatrixOf<T>& by_fit, int problem) const {
        return rows_of(by_fit).slice(problem * glm_.tasks, (problem + 1) * glm_.tasks);
    }

    int threads_for_pass(int columns, int uses) const {
        return threads_for(1.0 * glm_.rows * columns * std::max(uses, kCostOfReading),
                           glm_.threads);
    }

    template <class Work>
    void for_each_problem(Work work) const {
        for_each_range(glm_.problems, threads_for_pass(fits_, 64), [&](int first, int end) {
            for (int problem = first; problem < end; ++problem) work(problem);
        });
    }

    // Sets a problem's loss, penalty and shifts, and leaves its weighted residuals in `scratch_`.
    void weigh_residuals(Iterate& trial, int problem) {
        const T* weights = weights_.row(problem);
        const Strided<T> means = tasks_of(trial_.means, problem), out = tasks_of(scratch_, problem);
        trial.losses[problem] = weighted_sum(trial_.losses.row(problem), weights, padded_rows());
        trial.penalties[problem] = glm_.penalty.value(trial.coefs_of(problem));
        if (glm_.fit_intercept)
            loss_->step_intercepts(means, weights, out, &trial.shifts[problem * glm_.tasks]);
        for (int task = 0; task < glm_.tasks; ++task)
            for (Index i = 0; i < padded_rows(); i += kWidth<T>) {
                const auto residual =
                    vector_at(targets_.row(task) + i) - vector_at(means.row(task) + i);
                store(out.row(task) + i, vector_at(weights + i) * residual);
            }
    }

    // Returns each row's weight times its curvature, averaged over the problems.
    BufferOf<T> mean_curvatures() {
        BufferOf<T> mean(glm_.rows);
        T* curvatures = scratch_.row(0);
        for (int problem = 0; problem < glm_.problems; ++problem) {
            loss_->curvatures(tasks_of(point_.means, problem), curvatures);
            for (Index i = 0; i < padded_rows(); i += kWidth<T>) {
                const auto term =
                    vector_at(weights_.row(problem) + i) * abs(vector_at(curvatures + i));
                store(&mean[i], vector_at(&mean[i]) + term / T(glm_.problems));
            }
        }
        return mean;
    }

    const Glm& glm_;
    const int fits_;  // a fit is one task of one problem
    MatrixOf<T> targets_, weights_, scratch_;
    ByRow trial_, point_;
    const std::unique_ptr<Loss<T>> loss_;
};

template <class T>
class DenseRegression final : public RegressionOf<T> {
    using Base = RegressionOf<T>;
    using Base::glm_, Base::fits_, Base::scratch_, Base::trial_, Base::loss_;
    using Base::mean_curvatures, Base::padded_rows, Base::tasks_of, Base::threads_for_pass;

  public:
    explicit DenseRegression(const Glm& glm)
        : Base(glm),
          columns_{static_cast<const T*>(glm.columns), glm.rows, glm.penalty.columns()} {}

    WeightedGram hessian(const std::vector<int>& working_set, double row_share) override {
        const int size = working_set.size();
        BufferOf<T> weights = mean_curvatures();
        WeightedGram gram{Numbers(size), Numbers(Index{size} * size),
                          std::accumulate(weights.data(), weights.data() + glm_.rows, 0.0)};
        if (glm_.fit_intercept)
            for_each_range(size, threads_for_pass(size, 1), [&](int first, int end) {
                for (int k = first; k < end; ++k)
                    gram.centre[k] = dot(columns_.row(working_set[k]), weights.data(), glm_.rows) /
                                     gram.weight_sum;
            });
        const double wanted = std::max(row_share * glm_.rows, 2.0 * size);
        const RowSample<T> sample(weights.data(), glm_.rows, wanted);
        // Each thread copies all the columns, which takes as long as a few dozen rows of products.
        const int shares = std::min(threads_for_pass(size, size / 2), 1 + size / 32);
        for_each_range(shares, shares, [&](int share, int) {
            add_upper_triangle(gram, working_set, sample, share, shares);
        });
        if (!sample.is_whole()) raise_diagonal(gram, working_set, weights.data());
        for (Index a = 0; a < size; ++a)
            for (Index b = 0; b < a; ++b)
                gram.values[a * size + b] = gram.values[b * size + a], keep_scalar();
        return gram;
    }

  private:
    // It reads only the columns that some fit uses.
    void predict(const Iterate& trial) override {
        const Strided<const double> parameters{trial.parameters.data(), columns_.count + 1, fits_};
        std::vector<int> active;
        for (int j = 0; j < columns_.count; ++j)
            if (any_nonzero(parameters.row(0) + j, parameters.stride, fits_)) active.push_back(j);
        const int threads = threads_for_pass(active.size() + 64, fits_);
        const Index share = BufferOf<T>::padded((glm_.rows + threads - 1) / threads);
        const Index length = std::min(block_for<T>(fits_), share);
        const int n_blocks = (glm_.rows + length - 1) / length;
        for_each_range(n_blocks, threads, [&](int first_block, int end_block) {
            RowSums<T> sums(fits_);
            for (Index block = first_block; block < end_block; ++block) {
                const Index first = block * length, end = std::min(first + length, padded_rows());
                const Strided<T> scores = rows_of(trial_.means);
                for (int fit = 0; fit < fits_; ++fit) {
                    const Vector<T> intercept = filled<T>(parameters.row(fit)[columns_.count]);
                    for (Index i = first; i < end; i += kWidth<T>)
                        store(scores.row(fit) + i, intercept);
                }
                sums.begin(scores.from_column(first), std::min<Index>(end, glm_.rows) - first);
                for (const int j : active)
                    sums.add(columns_.row(j) + first, parameters.row(0) + j, parameters.stride);
                sums.flush();
                for (int problem = 0; problem < glm_.problems; ++problem)
                    loss_->predict(tasks_of(trial_.means, problem), first, end,
                                   trial_.losses.row(problem));
            }
        });
    }

    void correlate(Iterate& trial) override {
        std::fill(trial.correlations.begin(), trial.correlations.end(), 0.0);
        const Strided<double> out{trial.correlations.data(), columns_.count, fits_};
        const int threads = threads_for_pass(columns_.count, fits_);
        for_each_range(columns_.count, threads, [&](int first, int end) {
            add_dots<T>(columns_.slice(first, end), rows_of(scratch_), glm_.rows,
                        out.from_column(first));
        });
    }

    // Adds one share of the Gram matrix: each `shares`-th strip of rows, from the diagonal on.
    void add_upper_triangle(WeightedGram& gram, const std::vector<int>& working_set,
                            const RowSample<T>& sample, int share, int shares) const {
        const int size = working_set.size(), strip = size < 8 * kPanel ? kPanel / 4 : kPanel;
        const Strided<double> out{gram.values.data(), size, size};
        // A stride that is no power of 2 spreads the rows over the cache.
        MatrixOf<T> block(size, std::min<Index>(kBlock<T>, glm_.rows) + 1);
        const Strided<const T> centred = rows_of(block);
        for (Index first = 0; first < sample.size(); first += kBlock<T>) {
            const Index length = std::min(kBlock<T>, sample.size() - first);
            for (int k = share * strip; k < size; ++k)
                sample.centre_and_scale(columns_.row(working_set[k]), gram.centre[k], first, length,
                                        block.row(k));
            for (int top = share * strip; top < size; top += shares * strip)
                add_dots<T>(centred.slice(top, size), centred.slice(top, top + strip), length,
                            out.slice(top, top + strip).from_column(top));
        }
    }

    // A sample may miss the few rows of a rare column, whose steps would then be far too long.
    void raise_diagonal(WeightedGram& gram, const std::vector<int>& working_set,
                        const T* weights) const {
        BufferOf<T> squares(glm_.rows);
        for (size_t k = 0; k < working_set.size(); ++k) {
            const T *values = columns_.row(working_set[k]), centre = gram.centre[k];
            for (int i = 0; i < glm_.rows; ++i)
                squares[i] = (values[i] - centre) * (values[i] - centre);
            double& diagonal = gram.values[k * (working_set.size() + 1)];
            diagonal = std::max<double>(diagonal, dot(squares.data(), weights, glm_.rows));
        }
    }

    const Strided<const T> columns_;
};

class SparseRegression final : public RegressionOf<double> {
  public:
    explicit SparseRegression(const Glm& glm) : RegressionOf(glm), columns_(*glm.sparse) {}

    WeightedGram hessian(const std::vector<int>& working_set, double) override {
        BufferOf<double> weights = mean_curvatures();
        WeightedGram gram{Numbers(working_set.size()), Numbers(),
                          std::accumulate(weights.data(), weights.data() + glm_.rows, 0.0)};
        SparseFactor& factor = gram.factor;
        factor.starts = {0}, factor.n_rows = glm_.rows;
        for (size_t k = 0; k < working_set.size(); ++k) {
            const int j = working_set[k];
            if (glm_.fit_intercept) gram.centre[k] = columns_.dot(j, &weights[0]) / gram.weight_sum;
            factor.starts.push_back(factor.starts[k] + columns_.starts[j + 1] - columns_.starts[j]);
        }
        factor.rows.resize(factor.starts.back()), factor.values.resize(factor.starts.back());
        for (int i = 0; i < glm_.rows; ++i) weights[i] = std::sqrt(weights[i]);
        Index to = 0;
        for (const int j : working_set)
            for (Index from = columns_.starts[j]; from < columns_.starts[j + 1]; ++from, ++to) {
                factor.rows[to] = columns_.rows[from];
                factor.values[to] = columns_.values[from] * weights[columns_.rows[from]];
            }
        return gram;
    }

  private:
    void predict(const Iterate& trial) override {
        for (Index fit = 0; fit < fits_; ++fit) {
            const double* parameters = &trial.parameters[fit * (trial.columns + 1)];
            double* scores = trial_.means.row(fit);
            std::fill_n(scores, padded_rows(), parameters[trial.columns]);
            for (int j = 0; j < trial.columns; ++j)
                if (parameters[j] != 0) columns_.add(j, parameters[j], scores);
        }
        for (int problem = 0; problem < glm_.problems; ++problem)
            loss_->predict(tasks_of(trial_.means, problem), 0, padded_rows(),
                           trial_.losses.row(problem));
    }

    void correlate(Iterate& trial) override {
        for (Index fit = 0; fit < fits_; ++fit)
            for (int j = 0; j < trial.columns; ++j)
                trial.correlations[fit * trial.columns + j] = columns_.dot(j, scratch_.row(fit));
    }

    const CompressedColumns columns_;
};

std::unique_ptr<Regression> make_regression(const Glm& glm) {
    if (glm.sparse) return std::make_unique<SparseRegression>(glm);
    if (glm.is_double) return std::make_unique<DenseRegression<double>>(glm);
    return std::make_unique<DenseRegression<float>>(glm);
}

}  // namespace senn::SENN_ISA
