// Kalman UCB in which the log inverse temperature and each session's bonus are jointly normal over people.
// The learner is fixed: a prior of N(50, 100), an innovation variance of 8 and a noise variance of 16.
data {
  int<lower=1> people, sessions, trials, arms;
  array[people, sessions, trials] int<lower=1, upper=arms> choice;
  array[people, sessions, trials] real reward;
  vector[1 + sessions] center;
  vector<lower=0>[1 + sessions] spread;
}
transformed data {
  // With the learner fixed, its beliefs follow from the data alone.
  array[people, sessions] matrix[trials, arms] means, sds;
  for (person in 1 : people) {
    for (session in 1 : sessions) {
      row_vector[arms] value = rep_row_vector(50, arms);
      row_vector[arms] variance = rep_row_vector(100, arms);
      for (trial in 1 : trials) {
        int arm = choice[person, session, trial];
        variance += 8;
        // Less the chosen arm's, so that its utility is 0.
        means[person, session, trial] = value - value[arm];
        sds[person, session, trial] = sqrt(variance) - sqrt(variance[arm]);
        real gain = variance[arm] / (variance[arm] + 16);
        value[arm] += gain * (reward[person, session, trial] - value[arm]);
        variance[arm] = 16 * gain;
      }
    }
  }
}
parameters {
  vector[1 + sessions] mu;
  vector<lower=0>[1 + sessions] sigma;
  cholesky_factor_corr[1 + sessions] root;
  matrix[1 + sessions, people] z;
}
model {
  matrix[1 + sessions, people] own = rep_matrix(mu, people) + diag_pre_multiply(sigma, root) * z;
  mu ~ normal(center, spread);
  sigma ~ normal(0, spread);
  root ~ lkj_corr_cholesky(1);
  to_vector(z) ~ std_normal();
  for (person in 1 : people) {
    real inverse_temperature = exp(own[1, person]);
    for (session in 1 : sessions) {
      matrix[trials, arms] utility = inverse_temperature * means[person, session]
                                     + inverse_temperature * own[1 + session, person] * sds[person, session];
      target += -sum(log(exp(utility) * rep_vector(1, arms)));
    }
  }
}
generated quantities {
  matrix[1 + sessions, 1 + sessions] correlation = multiply_lower_tri_self_transpose(root);
}
