"""Minimum Bayes risk decoders: the labelling of least expected loss under a structure.

All choose among labellings of finite score, and give -1 under the mask or where there is none.
"""

from hybrid_jax.mbr.beam import Transcript, ctc_beam, ctc_greedy, transducer_beam
from hybrid_jax.mbr.candidates import Choice, choose, word_error
from hybrid_jax.mbr.constituents import brackets
from hybrid_jax.mbr.decomposed import additive, expected_loss, hamming, zero_one
from hybrid_jax.mbr.forced import ctc_align
from hybrid_jax.mbr.sequence_losses import edit_distance, sentence_f1
from hybrid_jax.mbr.span_sets import best_spans, spans
from hybrid_jax.mbr.whole import reranked, sampled, sampled_loss

__all__ = [
    "Choice",
    "Transcript",
    "additive",
    "best_spans",
    "brackets",
    "choose",
    "ctc_align",
    "ctc_beam",
    "ctc_greedy",
    "edit_distance",
    "expected_loss",
    "hamming",
    "reranked",
    "sampled",
    "sampled_loss",
    "sentence_f1",
    "spans",
    "transducer_beam",
    "word_error",
    "zero_one",
]
