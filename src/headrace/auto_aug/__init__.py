"""AutoAugment, RandAugment and TrivialAugment, and the parts to make variants of them."""

from headrace.auto_aug import augmentations, auto_augment, core, rand_augment, trivial_augment

__all__ = ["augmentations", "auto_augment", "core", "rand_augment", "trivial_augment"]
