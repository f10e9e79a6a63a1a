// TMB's side of bench_hierarchy.py: Poisson counts on a random walk, or on a lattice field.
#include <TMB.hpp>

template <class Type> Type objective_function<Type>::operator()() {
  DATA_VECTOR(y);
  DATA_INTEGER(side);  // of the lattice, or zero for a walk
  PARAMETER(level);
  PARAMETER(log_sd);
  PARAMETER_VECTOR(u);
  Type loss = 0, sd = exp(log_sd);
  for (int i = 0; i < y.size(); i++) {
    if (side == 0) {
      loss -= i ? dnorm(u(i), u(i - 1), sd, true) : dnorm(u(i), Type(0), Type(10), true);
      loss -= dpois(y(i), exp(u(i)), true);
      continue;
    }
    loss += 0.05 * u(i) * u(i) / 2;
    if (i % side) loss += (u(i) - u(i - 1)) * (u(i) - u(i - 1)) / 2;
    if (i >= side) loss += (u(i) - u(i - side)) * (u(i) - u(i - side)) / 2;
    loss -= dpois(y(i), exp(level + sd * u(i)), true);
  }
  return loss;
}
