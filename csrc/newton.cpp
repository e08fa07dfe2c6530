// The steps of newton/path.h.
#include "newton/hessian.h"
#include "newton/path.h"

namespace senn {

NewtonPath::NewtonPath(const Kernels& kernels, const Glm& glm, const Host& host,
                       const double* start, NewtonSettings settings, StoppingRule stop)
    : kernels_(kernels),
      glm_(glm),
      host_(host),
      settings_(settings),
      stop_(stop),
      regression_(kernels.make_regression(glm)),
      andersons_(glm.problems, Anderson(settings.history)),
      point_(glm),
      trial_(glm),
      previous_(glm) {
    std::copy_n(start, trial_.parameters.size(), trial_.parameters.begin());
    evaluate_trial();
    accept_trial();
    previous_ = point_;
}

NewtonPath::~NewtonPath() = default;

Index NewtonPath::solve(double alpha) {
    if (!hessian_ || steps_left_ < 0 || hessian_->violates_kkt(point_, alpha)) renew_hessian(alpha);
    if (!alphas_.empty()) predict(alpha);
    alphas_.push_back(alpha);
    for (Anderson& anderson : andersons_) anderson.restart();
    for (Index iteration = 0;; ++iteration) {
        gaps_ = regression_->gaps(point_, alpha);
        if (iteration == stop_.max_iter || has_converged(alpha)) return iteration;
        if ((iteration + 1) % settings_.steps_per_hessian == 0 ||
            hessian_->violates_kkt(point_, alpha))
            renew_hessian(alpha);
        steps_left_ -= 1;
        step(alpha);
    }
}

double NewtonPath::allowed_gap(int problem, double alpha) const {
    return stop_.tolerance + stop_.relative * alpha * point_.penalties[problem];
}

bool NewtonPath::has_converged(double alpha) const {
    for (int problem = 0; problem < glm_.problems; ++problem)
        if (!(gaps_[problem] <= allowed_gap(problem, alpha))) return false;
    return true;
}

void NewtonPath::renew_hessian(double alpha) {
    hessian_.reset();  // so that two are never held at once
    hessian_ = std::make_unique<Hessian>(kernels_, glm_, host_, *regression_,
                                         choose_groups(glm_, point_, alpha), stop_.hessian_share);
    // About how many steps it has cost.
    const double size = hessian_->size(), fits = glm_.problems * glm_.tasks;
    steps_left_ = glm_.sparse ? -1 : size * size / (point_.columns * std::max(8.0, 4 * fits));
    for (Anderson& anderson : andersons_) anderson.restart();
}

// Returns the duality gap at which a step's lasso stops. Sweeps over sparse columns cost more than
// the pass that checks them, so they aim at little more than the path needs.
double NewtonPath::inner_gap(double wanted, int problem, double alpha) const {
    constexpr double kSparseShare = 0.8;
    return glm_.sparse ? std::max(wanted, kSparseShare * allowed_gap(problem, alpha)) : wanted;
}

void NewtonPath::for_each_problem(const std::function<void(int)>& work) const {
    const double size = hessian_->size(), products = 16 * size * size * glm_.tasks * glm_.problems;
    for_each_range(glm_.problems, threads_for(products, glm_.threads), [&](int first, int end) {
        for (int problem = first; problem < end; ++problem) work(problem);
    });
}

void NewtonPath::evaluate_trial() {
    host_.check_signals();
    regression_->evaluate(trial_);
}

void NewtonPath::accept_trial() {
    std::swap(point_, trial_);
    regression_->accept_trial();
}

// Extrapolates linearly from two solutions: a warm start that costs no pass over the rows.
Iterate NewtonPath::extrapolated(double alpha) const {
    const double last = alphas_.back(), before = alphas_.size() > 1 ? alphas_.end()[-2] : last;
    const double ratio = before > last ? std::min((last - alpha) / (before - last), 2.0) : 0;
    Iterate ahead = point_;
    for (const auto field : {&Iterate::parameters, &Iterate::shifts, &Iterate::correlations})
        ahead.*field = plus(point_.*field, ratio, plus(point_.*field, -1, previous_.*field));
    return ahead;
}

// Moves to the quadratic model's solution at the new penalty, unless that is worse.
void NewtonPath::predict(double alpha) {
    const Iterate ahead = extrapolated(alpha);
    // This is often the only solve at a penalty, so it goes further where that costs little beside
    // the pass over the rows.
    const bool is_cheap = glm_.rows >= 16 * hessian_->size();
    const double share = settings_.inner_accuracy * (is_cheap ? 0.1 : 1);
    for_each_problem([&](int problem) {
        const double accuracy = inner_gap(share * allowed_gap(problem, alpha), problem, alpha);
        hessian_->write(hessian_->minimiser(ahead, problem, alpha, accuracy, stop_.inner_iter),
                        trial_, problem);
    });
    evaluate_trial();
    previous_ = point_;
    double rise = 0;
    for (int problem = 0; problem < glm_.problems; ++problem)
        rise += trial_.objective(problem, alpha) - point_.objective(problem, alpha);
    if (rise <= 0) accept_trial();
}

void NewtonPath::step(double alpha) {
    std::vector<Numbers> steps(glm_.problems);
    for_each_problem([&](int problem) {
        const double accuracy =
            inner_gap(settings_.inner_accuracy * gaps_[problem], problem, alpha);
        Anderson::Step plain;
        plain.target = hessian_->minimiser(point_, problem, alpha, accuracy, stop_.inner_iter);
        plain.step = steps[problem] = plus(plain.target, -1, hessian_->read(point_, problem));
        plain.weighted = hessian_->times(plain.step, problem);
        Numbers accelerated = andersons_[problem].extrapolate(plain);
        hessian_->keep_zeros(plain.target, accelerated);
        hessian_->write(accelerated, trial_, problem);
    });
    line_search(alpha, steps);
}

// Takes each problem's trial if it is no worse, and else backtracks along its plain step.
void NewtonPath::line_search(double alpha, const std::vector<Numbers>& steps) {
    const double epsilon = glm_.is_double ? std::numeric_limits<double>::epsilon()
                                          : std::numeric_limits<float>::epsilon();
    Numbers shares;  // of the plain step, to try next
    for (const Anderson& anderson : andersons_) shares.push_back(anderson.has_history() ? 1 : 0.5);
    for (int halvings = 0;; ++halvings) {
        evaluate_trial();
        bool is_any_worse = false;
        for (int problem = 0; problem < glm_.problems; ++problem) {
            const double ceiling = point_.objective(problem, alpha) * (1 + 8 * epsilon);
            if (trial_.objective(problem, alpha) <= ceiling) continue;
            is_any_worse = true;
            andersons_[problem].forget();
            const double share = halvings + 1 < settings_.max_halvings ? shares[problem] : 0;
            const Numbers from = hessian_->read(point_, problem);
            hessian_->write(share > 0 ? plus(from, share, steps[problem]) : from, trial_, problem);
            shares[problem] /= 2;
        }
        if (!is_any_worse) return accept_trial();
        if (halvings == settings_.max_halvings) return;
    }
}

}  // namespace senn
