"""Networks that predict a displacement field from a pair of images."""

from rankreg.networks.base import BaseNet
from rankreg.networks.cascade import RegistrationNet
from rankreg.networks.residual import ResidualNet

__all__ = ["BaseNet", "RegistrationNet", "ResidualNet"]
