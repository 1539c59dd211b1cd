"""Training a recogniser: the task as the loop sees it."""

import dataclasses
import hashlib
import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from hybrid_jax import nn
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.batching import Packed, Sizes, by_slot
from hybrid_jax.tasks.protocol import Vocabularies
from hybrid_jax.tasks.speech import systems
from hybrid_jax.tasks.speech.decoders import Decoding
from hybrid_jax.tasks.speech.engine import Engine, Settings, load
from hybrid_jax.tasks.speech.evaluation import Gold, checked_dev
from hybrid_jax.tasks.speech.features import Recording
from hybrid_jax.tasks.speech.inventory import Inventory
from hybrid_jax.training import devices
from hybrid_jax.training.learner import Learner, expectation_maximisation, gradient_descent
from hybrid_jax.training.task import Params, Selection

logger = logging.getLogger(__name__)

_FEWEST_STEPS = 16  # in an epoch; a small corpus gets smaller batches
_MIN_VARIANCE = 0.3  # of a Gaussian over the network's outputs


class SpeechExperiment:
    """Implements `Experiment`. Every mistake in the config or the data is found on construction."""

    selection = Selection("per", higher_is_better=False)

    def __init__(self, settings: Settings, vocabularies: Vocabularies | None) -> None:
        self.settings, self.system = settings, settings.system
        self._criterion, self._first_variance = getattr(self.system, "criterion", None), 0.0
        data, step, splits = settings.data, settings.features.step, settings.data.splits()
        if vocabularies:
            self.inventory = dataclasses.replace(Inventory(**vocabularies), scales={})
        else:
            self.inventory = Inventory.of(splits.train + splits.dev, splits.lexicon)

        recordings = load(settings, self.inventory, splits.train)
        if not vocabularies:
            self.inventory.count(recordings)
        uses_times = isinstance(self.system, systems.Frames | systems.GMM)
        self._timed = uses_times and bool(recordings[0].utterance.phones)
        if self._timed:
            self.inventory.count_frames(recordings, step, self.system.topology(self.inventory))
        train, targets = zip(*data.usable(recordings, self._with_target), strict=True)

        self.engine = Engine(settings, self.inventory)
        self.decoder = self.engine.decoder()
        frames = sum(recording.frames for recording in train)
        seconds = min(settings.train.batch_seconds, frames * step / _FEWEST_STEPS)
        self.corpus = self.engine.corpus(train, seconds, Sizes())
        self._targets = by_slot(self.corpus.packs, targets, self.system.stack)
        self.num_batches = len(self.corpus.packs)
        self.batch_weight = frames / self.num_batches

        dev = checked_dev(self.engine, splits.dev)
        decoding = Decoding(self.engine)
        self.test = Gold(decoding, splits.test, "test") if splits.test else None
        self.dev = Gold(decoding, dev, "dev")
        logger.info(
            f"{len(train)} training recordings ({frames * step / 60:.1f} minutes), {len(dev)} for "
            f"development, {len(splits.test)} for testing; {len(self.inventory.phones)} phones."
        )

    def _with_target(self, recording: Recording) -> tuple[Recording, Any]:
        words = self.inventory.transcript(recording.utterance)
        if self.settings.data.pronunciations == "first":
            words = [pronunciations[:1] for pronunciations in words]
        step = self.settings.features.step
        return recording, self.system.target(recording, words, self.inventory, step)

    def init(self, key: PRNGKeyArray, part: tuple[Packed, Any]) -> Params:
        network_key, head_key = jax.random.split(key)
        params = {"network": self.engine.network.init(network_key, part[0])["params"]}
        if head := self.system.init(head_key, self.inventory):
            params["head"] = head
        return params

    def learner(self, params: Params) -> Learner:
        if self._criterion == "em":
            return expectation_maximisation(self, self.settings.seed, params)
        learner = gradient_descent(self, self.settings.train, self.settings.seed, params)
        if self._criterion == "likelihood":  # most of a collapse can happen in the first epoch
            self._first_variance = self.validate(learner.state.params)["variance"]
        return learner

    def batch(self, index: int) -> tuple[Packed, Any]:
        pack = self.corpus.packs[index].own()
        return self.corpus.packed(pack), self._targets(pack)

    def describe(self, index: int) -> str:
        sequences = self.corpus.packs[index].members()
        return "; ".join(self.corpus.recordings[i].utterance.place for i in sequences)

    def loss(
        self, params: Params, part: tuple[Packed, Any], key: PRNGKeyArray, progress: Array
    ) -> Array:
        (packed, targets), keys, augment = part, jax.random.split(key, 3), self.settings.augment
        packed = packed._replace(inputs=augment.features(keys[0], packed, timed=self._timed))
        weights, rngs = augment.weights(keys[1], params["network"]), {"dropout": keys[2]}
        outputs: Any = self.engine.network.apply({"params": weights}, packed, train=True, rngs=rngs)
        head, lengths = params.get("head", {}), packed.lengths
        each = self.system.loss(head, outputs, lengths, targets, self.inventory)
        return jnp.where(lengths > 0, each, 0).sum()

    def expect(self, params: Params, part: tuple[Packed, Any]) -> tuple[Array, Any]:
        """The E step of the GMM on the frozen network's outputs."""
        (packed, targets), system = part, self.system
        assert isinstance(system, systems.GMM)
        outputs: Any = self.engine.network.apply({"params": params["network"]}, packed)
        scores = system.scores(params["head"], outputs, self.inventory)

        def likelihood(scores: Array) -> Array:
            return system.likelihood(scores, packed.lengths, targets, self.inventory).sum()

        total, occupancy = jax.value_and_grad(likelihood)(scores)
        frames = (jax.lax.collapse(x, 0, 2) for x in (system.observations(outputs), occupancy))
        return -total, nn.GMMEmissions.mixture(params["head"]).statistics(*frames)

    def maximise(self, params: Params, statistics: Any) -> Params:
        """The M step. The pseudocount keeps every component's log-weight finite."""
        mixture = nn.GMMEmissions.mixture(params["head"])
        mixture = mixture.maximise(statistics, jnp.array(_MIN_VARIANCE), jnp.array(1e-3))
        return params | {"head": nn.GMMEmissions.parameters(mixture)}

    def validate(self, params: Params) -> dict[str, float]:
        self.engine.params = params
        # Beams and samples are too slow for every epoch; the system's first decoder stands in.
        decoder = self.decoder if self.decoder == "framewise" else self.system.decoders[0]
        metrics = self.dev.errors(decoder, "phones")
        if self._criterion == "likelihood":
            corpus = self.dev.corpus
            outputs = self.engine.run(corpus, lambda x, _: self.system.observations(x))
            pairs = zip(outputs, corpus.recordings, strict=True)
            frames = np.concatenate([x[: recording.frames] for x, recording in pairs])
            metrics["variance"] = float(frames.var(0).mean())
        return metrics

    def watch(self, history: list[dict[str, Any]]) -> None:
        """The plain likelihood rises as the outputs, or their Gaussians, lose all spread."""
        if self._criterion != "likelihood":
            return
        variances = [self._first_variance, *(line["dev"]["variance"] for line in history)]
        errors = [line["dev"]["per"] for line in history]
        if variances[-1] < max(variances) / 10 or errors[-1] > min(errors) + 30:
            raise UserError(
                f"The features have collapsed: their variance is {variances[-1]:.3g} (it was "
                f"{max(variances):.3g}) and the held-out phone error {errors[-1]:.1f}% (it was "
                f"{min(errors):.1f}%). Use system.criterion=conditional."
            )

    def frozen(self) -> Params:
        return {}

    def fingerprint(self) -> dict[str, str]:
        lexicon = f"{self.inventory.lexicon}{self.inventory.probabilities or ''}"
        digests = {"lexicon": hashlib.sha256(lexicon.encode()).hexdigest()}
        splits: dict[str, Any] = {"train": self, "dev": self.dev, "test": self.test}
        for name, split in splits.items():
            state = hashlib.sha256()
            for utterance, *_ in split.corpus.recordings if split else ():
                state.update(utterance.content())
                state.update(repr((utterance.words, utterance.phones)).encode())
            digests[name] = state.hexdigest()
        return digests

    def finish(self, params: Params) -> tuple[Vocabularies, dict[str, Any]]:
        self.engine.params = devices.replicate(params)
        self.inventory.scales = self.dev.best_scales()
        results: dict[str, Any] = {"decoder": self.decoder, "dev": self.dev.summary(self.decoder)}
        if self.test:
            results["test"] = self.test.summary(self.decoder)
        return dataclasses.asdict(self.inventory), results
