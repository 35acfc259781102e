"""The former home of `Identifiability`."""

from kfjax.identifiability.structural import Identifiability as Identifiability
