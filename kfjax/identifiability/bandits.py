"""The former home of `check_model`."""

from kfjax.identifiability.structural import check_model as check_model
