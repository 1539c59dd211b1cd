"""Pretrained networks and word vectors, from a folder or by their name on the Hugging Face Hub."""

from hybrid_jax.data.vectors import read_vectors
from hybrid_jax.pretrained.resnet import Backbone, load_resnet
from hybrid_jax.pretrained.text import Encoder, load_encoder

__all__ = ["Backbone", "Encoder", "load_encoder", "load_resnet", "read_vectors"]
