"""The former home of `chance_log_likelihood`."""

from kfjax.inference.information_criteria import chance_log_likelihood as chance_log_likelihood
