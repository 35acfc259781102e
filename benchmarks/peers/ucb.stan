// Hierarchical Kalman UCB with a noise variance of 16: non-centred, with every parameter of unit scale.
// The rows are prior mean, log prior variance, log innovation variance, log inverse temperature and bonus.
data {
  int<lower=1> people, trials, arms;
  array[people, trials] int<lower=1, upper=arms> choice;
  array[people, trials] real reward;
  vector[5] center;
  vector<lower=0>[5] spread;
}
parameters {
  vector[5] mu_raw;
  vector<lower=0>[5] sigma_raw;
  array[people] vector[5] z;
}
transformed parameters {
  vector[5] mu = center + spread .* mu_raw;
  vector[5] sigma = spread .* sigma_raw;
}
model {
  mu_raw ~ std_normal();
  sigma_raw ~ std_normal();
  for (person in 1 : people) {
    vector[5] own = mu + sigma .* z[person];
    real innovation = exp(own[3]);
    real inverse_temperature = exp(own[4]);
    real bonus = inverse_temperature * own[5];
    // Means are kept in log-odds, which saves a product for each arm on each trial.
    vector[arms] value = rep_vector(inverse_temperature * own[1], arms);
    vector[arms] variance = rep_vector(exp(own[2]), arms);
    z[person] ~ std_normal();
    for (trial in 1 : trials) {
      int arm = choice[person, trial];
      variance += innovation;
      vector[arms] utility = value + bonus * sqrt(variance);
      target += utility[arm] - log_sum_exp(utility);
      real gain = variance[arm] / (variance[arm] + 16);
      value[arm] += gain * (inverse_temperature * reward[person, trial] - value[arm]);
      variance[arm] = 16 * gain;
    }
  }
}
