"""Batches as JAX arrays, without a copy, on the devices that a sharding names."""

from headrace.plugin.jax import fn
from headrace.plugin.jax.iterator import DALIGenericIterator, data_iterator

__all__ = ["DALIGenericIterator", "data_iterator", "fn"]
