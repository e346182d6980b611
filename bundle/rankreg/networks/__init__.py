"""Networks that predict a displacement field from a pair of images."""

from rankreg.networks.cascade import RegistrationNet

__all__ = ["RegistrationNet"]
