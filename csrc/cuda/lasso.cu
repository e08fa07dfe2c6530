// Lasso and group-lasso paths on Gram matrices: block coordinate descent with Anderson
// extrapolation (Bertrand and Massias 2021), stopped on the duality gap.
//
// A block of threads solves one segment of one problem's path, so that a few folds fill the GPU.
// Its iterates live in global memory, which leaves the size of a problem free. Every function is
// called by all threads of the block, and ends on a barrier if it has written what others read.

constexpr int WARP = 32;
constexpr int MOST_THREADS = 512;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int HISTORY = 6;  // the iterates that one extrapolation combines
constexpr int STEPS = HISTORY - 1;
constexpr int HALVINGS = 10;
constexpr double FORBIDDEN = 1e300;

// Minimise |Y - X B'|^2 / 2 + alpha * sum_g sqrt(size_g) |B_g|. Group g has the columns from
// starts[g] to starts[g + 1], and its block of the Gram matrix is diagonal.
struct Problem {
    const double* gram;    // (columns, columns)
    const double* linear;  // (tasks, columns)
    const long long* starts;
    double constant;
    int n_tasks, n_columns, n_groups;
    bool positive;

    __device__ int size() const { return n_tasks * n_columns; }
    __device__ const double* row(int j) const { return gram + (long long)j * n_columns; }
};

// Coefficients and, right behind them, the columns' correlations with their residuals.
struct Iterate {
    double* coefs;
    double* correlations;
};

struct ObjectiveAndGap {
    double objective, gap;
};

struct Sum {
    __device__ double operator()(double a, double b) const { return a + b; }
};

struct Largest {
    __device__ double operator()(double a, double b) const { return fmax(a, b); }
};

// Every thread gets the same bits, and so takes the same branches.
template <class Combine>
__device__ double over_block(double value, Combine combine) {
    __shared__ double of_warp[MOST_THREADS / WARP];
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; ++warp) value = combine(value, of_warp[warp]);
    __syncthreads();
    return value;
}

__device__ void copy(const double* source, double* target, int count) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) target[i] = source[i];
    __syncthreads();
}

// correlations -= factors @ gram[first : first + count], with one row of factors for each task.
__device__ void subtract_rows(const Problem& p, Iterate at, const double* factors, int first,
                              int count) {
    for (int i = threadIdx.x; i < p.size(); i += blockDim.x) {
        const double* own = factors + i / p.n_columns * p.n_columns;
        const double* column = p.row(first) + i % p.n_columns;
        double total = 0;
#pragma unroll 8
        for (int j = 0; j < count; ++j)
            total += own[j] * (own[j] != 0 ? column[(long long)j * p.n_columns] : 0);
        at.correlations[i] -= total;
    }
    __syncthreads();
}

// Computes the correlations afresh, free of the rounding that updates gather.
__device__ void correlate(const Problem& p, Iterate at) {
    copy(p.linear, at.correlations, p.size());
    subtract_rows(p, at, at.coefs, 0, p.n_columns);
}

// For one task and groups of one. The first warp minimises over 32 columns in turn, from their
// corner of the Gram matrix; then all threads pass the changes on to the other columns.
__device__ void sweep_columns(const Problem& p, Iterate at, double alpha) {
    __shared__ double corner[WARP][WARP], changes[WARP];
    for (int first = 0; first < p.n_columns; first += WARP) {
        const int count = min(WARP, p.n_columns - first), lane = threadIdx.x % WARP;
        for (int j = threadIdx.x / WARP; j < count; j += blockDim.x / WARP)
            corner[j][lane] = lane < count ? p.row(first + j)[first + lane] : 0;
        __syncthreads();
        if (threadIdx.x < WARP) {
            const double curvature = lane < count ? corner[lane][lane] : 0;
            const double inverse = curvature > 0 ? 1 / curvature : 0;
            const double old = lane < count ? at.coefs[first + lane] : 0;
            double partial = lane < count ? at.correlations[first + lane] + curvature * old : 0;
            for (int j = 0; j < count; ++j) {
                const double excess = (p.positive ? partial : fabs(partial)) - alpha;
                const double best = excess > 0 ? copysign(excess, partial) * inverse : 0;
                if (lane == j) at.coefs[first + j] = best, changes[j] = best - old;
                partial -= __shfl_sync(ALL_LANES, best - old, j) * corner[j][lane];
            }
        }
        __syncthreads();
        subtract_rows(p, at, changes, first, count);
    }
}

// Returns the h >= 0 for which sum(squares / (curvatures * h + threshold)^2) is 1. That sum to the
// power -1/2 is concave in h, so Newton's method rises to it from 0.
__device__ double group_length(const Problem& p, const double* squares, int first, int end,
                               double threshold) {
    double length = 0;
    for (int step = 0; step < 50; ++step) {
        double total = 0, slope = 0;
        for (int j = first; j < end; ++j) {
            const double inverse = 1 / (p.row(j)[j] * length + threshold);
            total += squares[j] * inverse * inverse;
            slope += squares[j] * inverse * inverse * inverse * p.row(j)[j];
        }
        if (total <= 1 + 1e-14 || slope == 0) break;
        length += total * (sqrt(total) - 1) / slope;
    }
    return length;
}

// Minimises over each group in turn, exactly. `scratch` has room for an iterate.
__device__ void sweep_groups(const Problem& p, Iterate at, double alpha, double* scratch) {
    double *changes = scratch, *squares = scratch + p.size();
    for (int group = 0; group < p.n_groups; ++group) {
        const int first = p.starts[group], end = p.starts[group + 1];
        bool active = false;
        for (int j = first + threadIdx.x; j < end; j += blockDim.x) {
            squares[j] = 0;
            for (int i = j; i < p.size(); i += p.n_columns) {
                const double partial = at.correlations[i] + p.row(j)[j] * at.coefs[i];
                squares[j] += partial * partial;
                active |= at.coefs[i] != 0;
            }
        }
        active = __syncthreads_or(active);
        const double threshold = alpha * sqrt(double(end - first));
        const double length = group_length(p, squares, first, end, threshold);
        if (length == 0 && !active) continue;
        for (int j = first + threadIdx.x; j < end; j += blockDim.x) {
            const double curvature = p.row(j)[j], part = length / (curvature * length + threshold);
            for (int i = j; i < p.size(); i += p.n_columns) {
                const double best = part * (at.correlations[i] + curvature * at.coefs[i]);
                changes[i] = best - at.coefs[i];
                at.coefs[i] = best;
            }
        }
        __syncthreads();
        subtract_rows(p, at, changes + first, first, end - first);
    }
}

__device__ void sweep(const Problem& p, Iterate at, double alpha, double* scratch) {
    if (p.size() == p.n_groups) sweep_columns(p, at, alpha);
    else sweep_groups(p, at, alpha, scratch);
}

// The objective lacks its constant, and is huge for a coefficient of the wrong sign.
__device__ ObjectiveAndGap objective_and_gap(const Problem& p, Iterate at, double alpha) {
    double explained = 0, aligned = 0, penalty = 0, max_square = 0;
    for (int group = threadIdx.x; group < p.n_groups; group += blockDim.x) {
        const int first = p.starts[group], end = p.starts[group + 1];
        double length = 0, square = 0;
        for (int j = first; j < end; ++j) {
            for (int i = j; i < p.size(); i += p.n_columns) {
                const double coef = at.coefs[i], correlation = at.correlations[i];
                explained += coef * p.linear[i];
                aligned += coef * correlation;
                length += p.positive && coef < 0 ? FORBIDDEN : coef * coef;
                square += p.positive && correlation < 0 ? 0 : correlation * correlation;
            }
        }
        penalty += sqrt((end - first) * length);
        max_square = fmax(max_square, square / (end - first));
    }
    explained = over_block(explained, Sum());
    aligned = over_block(aligned, Sum());
    penalty = alpha * over_block(penalty, Sum());
    const double scale = fmin(1.0, alpha / sqrt(over_block(max_square, Largest())));
    const double residual = fmax(p.constant - explained - aligned, 0.0);
    const double gap = (1 - scale) * (1 - scale) * residual / 2 + penalty - scale * aligned;
    return {penalty - (explained + aligned) / 2, gap < 0 ? 0 : gap};
}

// Leaves in the last column the weights, of sum 1, that give the shortest mix of the steps. If the
// elimination breaks down, they are NaN, which is no improvement.
__device__ void solve_for_mix(double (&system)[STEPS][STEPS + 1]) {
    for (int a = 0; a < STEPS; ++a) system[a][a] *= 1 + 1e-10, system[a][STEPS] = 1;
    for (int a = 0; a < STEPS; ++a) {
        for (int b = 0; b < STEPS; ++b) {
            const double factor = a == b ? 0 : system[b][a] / system[a][a];
            for (int c = 0; c <= STEPS; ++c) system[b][c] -= factor * system[a][c];
        }
    }
    double total = 0;
    for (int a = 0; a < STEPS; ++a) total += system[a][STEPS] /= system[a][a];
    for (int a = 0; a < STEPS; ++a) system[a][STEPS] /= total;
}

// Moves towards the mix of the remembered iterates whose steps best cancel, as far as that is an
// improvement: among near-copies the mix lies well past the point where one of them reaches 0.
__device__ void extrapolate(const Problem& p, Iterate at, double alpha, double objective,
                            double* history) {
    __shared__ double system[STEPS][STEPS + 1];
    const int n = 2 * p.size();
    for (int a = 0; a < STEPS; ++a) {
        for (int b = 0; b <= a; ++b) {
            const double *x = history + (long long)a * n, *y = history + (long long)b * n;
            double product = 0;
            for (int i = threadIdx.x; i < p.size(); i += blockDim.x)
                product += (x[n + i] - x[i]) * (y[n + i] - y[i]);
            product = over_block(product, Sum());
            if (threadIdx.x == 0) system[a][b] = system[b][a] = product;
        }
    }
    if (threadIdx.x == 0) solve_for_mix(system);
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        double mix = 0;
        for (int a = 0; a < STEPS; ++a) mix += system[a][STEPS] * history[(a + 1LL) * n + i];
        history[i] = mix;
    }
    __syncthreads();
    for (int halving = 0; halving < HALVINGS; ++halving) {
        if (objective_and_gap(p, {history, history + p.size()}, alpha).objective < objective)
            return copy(history, at.coefs, n);
        for (int i = threadIdx.x; i < n; i += blockDim.x)
            history[i] = (history[i] + at.coefs[i]) / 2;
        __syncthreads();
    }
}

// The grid is (segments, problems), and a block has a multiple of 32 threads. `workspace` has room
// for HISTORY + 2 iterates for each block. `gram_stride` is 0 if the problems share one matrix.
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    lasso_paths(const double* grams, const double* linears, const double* constants,
                const long long* starts, const double* alphas, const double* first_coefs,
                const double* tolerances, double* workspace, double* coefs, double* gaps,
                long long* iterations, long long gram_stride, long long n_tasks,
                long long n_columns, long long n_groups, long long positive, long long n_alphas,
                long long segment, long long max_iter) {
    const long long problem = blockIdx.y, size = n_tasks * n_columns;
    const Problem p{grams + problem * gram_stride,
                    linears + problem * size,
                    starts,
                    constants[problem],
                    int(n_tasks),
                    int(n_columns),
                    int(n_groups),
                    positive != 0};
    double* own = workspace + (problem * gridDim.x + blockIdx.x) * (HISTORY + 2) * 2 * size;
    const Iterate at{own, own + size};
    double *scratch = own + 2 * size, *history = own + 4 * size;
    const double tolerance = tolerances[problem];
    const int first = blockIdx.x * segment, end = min(first + segment, n_alphas);

    copy(first_coefs + problem * size, at.coefs, size);
    correlate(p, at);
    // One sweep for each earlier segment keeps the iterate sparse on its way here.
    for (int level = 0; level < first; level += segment) sweep(p, at, alphas[level], scratch);
    for (int level = first; level < end; ++level) {
        const double alpha = alphas[level];
        const long long out = problem * n_alphas + level;
        for (int iteration = 1;; ++iteration) {
            sweep(p, at, alpha, scratch);
            ObjectiveAndGap now = objective_and_gap(p, at, alpha);
            // Each extrapolation magnifies the rounding in the correlations.
            if (iteration > HISTORY && (now.gap <= tolerance || iteration == max_iter)) {
                correlate(p, at);
                now = objective_and_gap(p, at, alpha);
            }
            if (now.gap <= tolerance || iteration == max_iter) {
                if (threadIdx.x == 0) gaps[out] = now.gap, iterations[out] = iteration;
                break;
            }
            copy(at.coefs, history + (iteration - 1) % HISTORY * 2 * size, 2 * size);
            if (iteration % HISTORY == 0) extrapolate(p, at, alpha, now.objective, history);
        }
        copy(at.coefs, coefs + out * size, size);
    }
}
