// The interface of the regularisation paths. senn_fast/_paths/ states their maths.
//
// The lasso and the passes over the rows are compiled for each instruction set, and the Newton
// method that calls them, in newton/, only once.
#pragma once

#include "kernels.h"

namespace senn {

using Numbers = std::vector<double>;

// A value for each task and column. A task's values start `stride` after those of the one before.
struct ByTask {
    const double* values;
    int tasks;
    Index stride;
};

// The sum over groups of neighbouring columns of sqrt(size) * norm. A norm spans all tasks.
class Penalty {
  public:
    Penalty(std::vector<Index> sizes, bool positive);

    int groups() const { return sizes.size(); }
    int columns() const { return starts.back(); }

    bool is_zero(ByTask coefs, int group) const { return norm(coefs, group, -kInfinity) == 0; }
    double value(ByTask coefs) const;
    // The smallest alpha that holds the group at 0 against these correlations.
    double dual_norm(ByTask correlations, int group) const {
        const double own = norm(correlations, group, positive ? 0 : -kInfinity);
        return largest_group == 1 ? own : own / weights[group];
    }
    // The factor, at most 1, that makes residuals a feasible dual point.
    double dual_scale(ByTask correlations, double alpha) const;

    std::vector<Index> sizes;
    std::vector<int> starts;  // of each group, and last the number of columns
    Numbers weights;
    int largest_group = 1;
    bool positive;

  private:
    // That of the values, each raised to `floor`. Most groups are one number.
    double norm(ByTask table, int group, double floor) const {
        if (table.tasks > 1 || largest_group > 1) return norm_of_several(table, group, floor);
        return std::abs(std::max(table.values[group], floor));
    }
    double norm_of_several(ByTask table, int group, double floor) const;
};

// The eigenvalues and eigenvectors of each group's block of a Gram matrix, one for each column.
struct BlockAxes {
    Numbers curvatures;
    Numbers axes;  // (columns, largest group)
};

// What the paths ask of the program that runs them.
class Host {
  public:
    virtual ~Host() = default;
    virtual BlockAxes block_axes(const double* gram, const Penalty&) const = 0;
    // Throws if the user has interrupted the program.
    virtual void check_signals() const = 0;
};

// It points into `values` and to `penalty`.
struct Gram {
    Gram(const double* values, const Penalty& penalty, const Host& host)
        : values(values),
          size(penalty.columns()),
          penalty(penalty),
          blocks(penalty.largest_group > 1 ? host.block_axes(values, penalty) : BlockAxes{}) {}

    const double* row(Index j) const { return values + j * size; }

    const double* values;
    int size;
    const Penalty& penalty;
    BlockAxes blocks;
};

// Minimise (constant - 2 <linear, B> + <B, B gram>) / 2 + alpha * penalty(B), for each alpha.
struct LassoTask {
    const double* linear;  // (tasks, columns), like the next two
    const double* start;
    const double* start_correlations;  // linear - start gram, or null
    double constant;
    const double* alphas;
    int levels;
    double tolerance;
    Index max_iter;
};

struct LassoSolutions {
    double* coefs;  // (levels, tasks, columns)
    double* gaps;
    Index* iterations;
};

// Solves lassos on one Gram matrix. A factorisation that one has needed serves the next.
class Lasso {
  public:
    virtual ~Lasso() = default;
    virtual void solve(const LassoTask&, LassoSolutions) = 0;
    // out += factor * coefs gram, for (tasks, columns) of each.
    virtual void add_product(double factor, const double* coefs, double* out) = 0;
};

enum class Family { kSquared, kLogistic, kMultinomial };

// A matrix in compressed sparse columns.
struct CompressedColumns {
    double dot(Index j, const double* by_row) const {
        double sums[2]{};  // for shorter chains
        Index k = starts[j];
        for (const Index end = starts[j + 1]; k + 2 <= end; k += 2) {
            sums[0] += values[k] * by_row[rows[k]];
            sums[1] += values[k + 1] * by_row[rows[k + 1]];
        }
        if (k < starts[j + 1]) sums[0] += values[k] * by_row[rows[k]];
        return sums[0] + sums[1];
    }
    // by_row += factor * column j.
    void add(Index j, double factor, double* by_row) const {
        for (Index k = starts[j], end = starts[j + 1]; k < end; ++k)
            by_row[rows[k]] += factor * values[k];
    }

    const Index* starts;
    const int* rows;
    const double* values;
};

// A batch of penalised regressions that differ in their rows' weights.
struct Glm {
    Family family;
    bool is_double;       // or else the three arrays hold floats
    const void* columns;  // (columns, rows)
    const void* targets;  // (tasks, rows); a Regression copies these and the weights
    const void* weights;  // (problems, rows)
    int problems, tasks, rows;
    Penalty penalty;
    bool fit_intercept;
    int threads;
    // In place of `columns`. It needs doubles, and groups of one.
    std::optional<CompressedColumns> sparse;
};

// The parameters of each problem, with their losses and gradients.
struct Iterate {
    explicit Iterate(const Glm&);

    ByTask coefs_of(Index problem) const {
        return {&parameters[problem * tasks * (columns + 1)], tasks, columns + 1};
    }
    ByTask correlations_of(Index problem) const {
        return {&correlations[problem * tasks * columns], tasks, columns};
    }
    double objective(int problem, double alpha) const {
        return losses[problem] + alpha * penalties[problem];
    }

    int tasks, columns;
    Numbers parameters;    // (problems, tasks, columns + 1); the last is the intercept
    Numbers shifts;        // (problems, tasks): the Newton step of the intercepts alone
    Numbers correlations;  // (problems, tasks, columns): as they would be after that step
    Numbers losses, penalties;
};

// Sparse columns, with each row times the root of its weight.
struct SparseFactor {
    CompressedColumns view() const { return {starts.data(), rows.data(), values.data()}; }

    std::vector<Index> starts;
    std::vector<int> rows;
    Numbers values;
    int n_rows;
};

// Some columns' means and centred Gram matrix, with each row weighted by its curvature.
struct WeightedGram {
    Numbers centre, values;
    double weight_sum;
    // For sparse columns the values are not formed: they are factor' factor, less the centre's
    // part.
    SparseFactor factor;
};

// It points to its arguments.
std::unique_ptr<Lasso> make_sparse_lasso(const WeightedGram&, const Penalty&, int tasks);

// The passes over the rows. It keeps what each row contributes to the last trial, and to the
// accepted point, which the last three methods are about.
class Regression {
  public:
    virtual ~Regression() = default;
    // Fills in all else from the parameters.
    virtual void evaluate(Iterate& trial) = 0;
    virtual void accept_trial() = 0;
    virtual Numbers gaps(const Iterate& point, double alpha) = 0;
    // It may be estimated from about `row_share` of the rows.
    virtual WeightedGram hessian(const std::vector<int>& working_set, double row_share) = 0;
    // Writes (problems, rows) values, of the columns' type.
    virtual void copy_row_losses(void* out) const = 0;
};

// Some rows, and a head whose tasks each read a few columns. senn_fast/_kernels/head_pass.py
// describes this and the next.
struct HeadPass {
    bool is_double;  // or else the untyped arrays of both hold floats
    const void *values, *centre, *weights;
    const Index *labels, *slot_columns, *sizes;
    const double* coefs;
    Index rows;
    int columns, tasks, slots, threads;
};

// Any but the first may be null. The last two are added to.
struct HeadSums {
    void *row_losses, *means;
    double *correlations, *hessians;
};

// Solves n positive definite equations, each n coefficients and a right-hand side. It returns NaN
// or infinity if they are singular.
Numbers solve_linear(Numbers equations, int n);

// How many of `threads` pay for their start, for this many multiplications.
int threads_for(double work, int threads);

// Calls `work(first, end)` on ranges that cover `count`, each on a thread. The threads end with the
// call, so that a forked child inherits no pool to hang on.
void for_each_range(int count, int threads, const std::function<void(int, int)>& work);

}  // namespace senn
