"""The parts to define augmentations and policies with."""

from headrace.auto_aug.core._augmentation import Augmentation, select, signed_bin
from headrace.auto_aug.core.decorator import augmentation
from headrace.auto_aug.core.policy import Policy

__all__ = ["Augmentation", "Policy", "augmentation", "select", "signed_bin"]
