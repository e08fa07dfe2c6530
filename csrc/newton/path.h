// Proximal Newton: paths for any of the losses, as a sequence of lassos on a Gram matrix.
// It follows senn_fast/_paths/newton.py.
#pragma once

#include "anderson.h"

namespace senn {

// senn_fast/_kernels/glm.py describes this, and senn_fast/_paths/newton.py the next.
struct NewtonSettings {
    double inner_accuracy;
    int max_halvings, steps_per_hessian, history;
};

struct StoppingRule {
    double tolerance;
    Index max_iter;
    double relative;
    Index inner_iter;
    double hessian_share;
};

class Hessian;

class NewtonPath {
  public:
    // It points to all but the last three of its arguments. `start` holds an Iterate's parameters.
    NewtonPath(const Kernels&, const Glm&, const Host&, const double* start, NewtonSettings,
               StoppingRule);
    ~NewtonPath();

    // Solves at the next of the decreasing penalties, and returns the number of steps.
    Index solve(double alpha);

    const Iterate& point() const { return point_; }
    const Numbers& gaps() const { return gaps_; }
    const Regression& regression() const { return *regression_; }

  private:
    double allowed_gap(int problem, double alpha) const;
    bool has_converged(double alpha) const;
    void renew_hessian(double alpha);
    double inner_gap(double wanted, int problem, double alpha) const;
    void for_each_problem(const std::function<void(int)>& work) const;
    void evaluate_trial();
    void accept_trial();
    Iterate extrapolated(double alpha) const;
    void predict(double alpha);
    void step(double alpha);
    void line_search(double alpha, const std::vector<Numbers>& steps);

    const Kernels& kernels_;
    const Glm& glm_;
    const Host& host_;
    const NewtonSettings settings_;
    const StoppingRule stop_;
    const std::unique_ptr<Regression> regression_;
    std::unique_ptr<Hessian> hessian_;
    double steps_left_ = 0;  // before a new Hessian has been paid for
    std::vector<Anderson> andersons_;
    Iterate point_, trial_;
    Iterate previous_;  // the solution before `point_`
    Numbers alphas_, gaps_;
};

}  // namespace senn
