"""The task of recognising and aligning speech."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import NDArray

from hybrid_jax.data.speech import Utterance
from hybrid_jax.errors import UserError
from hybrid_jax.language.ngrams import NGramModel
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.state_graph import StateGraph
from hybrid_jax.tasks.batching import (
    Batches,
    Pack,
    Packed,
    Purpose,
    Sizes,
    by_slot,
    pack,
    packed,
    padded,
)
from hybrid_jax.tasks.config import Trained, Vocabularies
from hybrid_jax.tasks.evaluation import Gold
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import Answer, Judge, Record, Task
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.speech import evaluation, language, output, systems
from hybrid_jax.tasks.speech.decoders import Search, Tiers, Unit
from hybrid_jax.tasks.speech.features import Recording, utterance_of
from hybrid_jax.tasks.speech.inventory import Inventory
from hybrid_jax.tasks.speech.network import Acoustics, Network
from hybrid_jax.training import devices
from hybrid_jax.training.problem import Params, Selection

if TYPE_CHECKING:
    from hybrid_jax.tasks.speech.config import SpeechConfig

_PREDICTED_SECONDS = 60  # in a batch
_SHORT_SECONDS = 8  # recordings of up to this length share a shape
_FEWEST_STEPS = 16  # in an epoch; a small corpus gets smaller batches
# The same for every system, or an untuned one would lose for that reason alone.
_SCALES = (0.01, 0.02, 0.035, 0.06, 0.1, 0.17, 0.3, 0.5, 0.7, 1.0, 1.5, 2.5)


class Recogniser(Task):
    """A network under a system of states. An input is an `Utterance`, or its `Recording`."""

    config: "SpeechConfig"
    metrics = evaluation.METRICS
    selection = Selection("per", higher_is_better=False)
    options = ("probabilities", "top_k", "phones", "align", "textgrid")
    chunk = 512

    def __init__(self, config: "SpeechConfig", inventory: Inventory) -> None:
        super().__init__(config, dataclasses.asdict(inventory))
        self.system, self.inventory = config.system, inventory
        self.network = Network(config.encoder.build(), self.system.size(inventory))
        self.search = Search(
            self.system,
            inventory,
            config.features.step,
            self.apply,
            lambda: self.vocabularies["scales"],
        )
        self.decoders = dict.fromkeys(self.system.decoders)
        self._sizes = Sizes(slack=1.0, coarseness=4)
        criterion = getattr(self.system, "criterion", None)
        self.em = (
            systems.MixtureSteps(self.system, self.network, inventory)
            if criterion == "em"
            else None
        )
        self.watch = evaluation.watch_for_collapse if criterion == "likelihood" else None

    def use(self, model: NGramModel) -> None:
        """Recognise words under a language model, by default."""
        self.search.use(self.config.language_model, model)
        self.decoders = dict.fromkeys([*language.DECODERS, *self.system.decoders])

    def frozen(self) -> Params:
        model = self.search.language_model
        return {"language_model": model.to_arrays()} if model else {}

    @cached_property
    def labels(self) -> list[str]:  # type: ignore[override]
        """The phone of each state of the posterior's graph."""
        return [self.inventory.phones[k] if k >= 0 else "" for k in self.search.graph().phones]

    def _heard(
        self, utterances: Sequence[Utterance], *, cached: bool
    ) -> list[Callable[[], Recording]]:
        features, even = self.config.features, self.inventory.even_pauses
        return features.recordings(utterances, cached=cached, even_pauses=even)

    def batches(self, examples: Sequence[Example], purpose: Purpose) -> Batches:
        if isinstance(examples[0].inputs, Utterance):
            heard = self._heard([x.inputs for x in examples], cached=purpose != "predict")
            examples = [x._replace(inputs=get()) for x, get in zip(examples, heard, strict=True)]
        step, lengths = self.config.features.step, [x.inputs.frames for x in examples]
        frames, sizes = _PREDICTED_SECONDS / step, self._sizes
        if purpose == "train":
            frames = min(self.config.train.batch_seconds / step, sum(lengths) / _FEWEST_STEPS)
            sizes = Sizes()
        packs = pack(lengths, round(frames), devices.count(), sizes, round(_SHORT_SECONDS / step))
        mean, deviation = np.array([self.inventory.mean, self.inventory.deviation], np.float32)
        features = np.zeros((sum(lengths), self.config.features.stack, *mean.shape), np.float32)
        ends = np.cumsum(lengths)
        for i in (i for batch in packs for i in batch.own().members()):  # other hosts' stay 0
            features[ends[i] - lengths[i] : ends[i]] = (
                examples[i].inputs.features() - mean
            ) / deviation
        return packed(examples, packs, lambda batch: features[batch.items])

    def init(self, key: PRNGKeyArray, inputs: Packed) -> Params:
        network_key, head_key = jax.random.split(key)
        head = self.system.init(head_key, self.inventory)
        return {"network": super().init(network_key, inputs)} | ({"head": head} if head else {})

    def potentials(self, params: Params, inputs: Packed) -> Acoustics:
        outputs, head = super().potentials(params["network"], inputs), params.get("head", {})
        return Acoustics(
            outputs, self.system.scores(head, outputs, self.inventory), inputs.lengths, head
        )

    def _scale(self, unit: Unit) -> float:
        return self.vocabularies["scales"].get(unit, getattr(self.system, "acoustic_scale", 1.0))

    def structure(self, potentials: Acoustics) -> Structure:
        """The paths through the loop of words or, with no words, through the phone bigram."""
        scores = self._scale(self.search.units[-1]) * potentials.scores
        return StateGraph(scores, self.search.graph().graph, potentials.lengths)

    def posterior(self, runner: Runner, examples: Sequence[Example]) -> Structure:
        rows = runner.run(runner.batches(examples), lambda acoustics, _: acoustics.scores)
        lengths = [example.inputs.frames for example, _ in rows]
        scores: Any = padded([row for _, row in rows], lengths)
        return self.structure(Acoustics(scores, scores, jnp.array(lengths), {}))

    def agreement(self) -> dict[str, Any]:
        if isinstance(self.system, systems.Transducer):
            raise UserError("Transducers have no potentials to average, so make no ensemble.")
        return {
            "kind of input": (self.config.features, self.inventory.even_pauses),
            "kind of system": (self.system.kind, getattr(self.system, "states", None)),
            "phones": self.inventory.phones,
        }

    # Training

    def usable(self, utterances: list[Utterance]) -> list[Recording]:
        """Recordings whose words are known, and whose audio is long enough for them."""

        def checked(item: tuple[Utterance, Callable[[], Recording]]) -> Recording:
            words, recording = self.inventory.transcript(item[0]), item[1]()
            if not recording.utterance.phones:  # timed phones fit, as their times show
                needed = systems.fewest_frames(words, self.system.topology(self.inventory))
                systems.check_fits(recording, needed)
            return recording

        heard = self._heard(utterances, cached=True)
        return self.config.data.usable(zip(utterances, heard, strict=True), checked)

    def trainable(self, recording: Recording) -> Example:
        """A training example, whose one label is the system's target."""
        words = self.inventory.transcript(recording.utterance)
        if self.config.data.pronunciations == "first":
            words = [pronunciations[:1] for pronunciations in words]
        target = self.system.target(recording, words, self.inventory, self.config.features.step)
        return Example(recording, [target], recording.utterance.place)

    def development(self, examples: list[Example]) -> list[Example]:
        """Development data that was split from the training data is held to the same standard."""
        if self.config.data.dev:
            return examples
        return [
            Example(x, (), x.utterance.place) for x in self.usable([x.inputs for x in examples])
        ]

    def targets(self, examples: Sequence[Example], packs: list[Pack]) -> Callable[[Pack], Any]:
        return by_slot(packs, [x.labels[0] for x in examples], self.system.stack)

    def loss(
        self, params: Params, inputs: Packed, targets: Any, key: Any, progress: Array
    ) -> Array:
        keys, augment = jax.random.split(key, 3), self.config.augment
        timed = bool(self.inventory.durations)
        inputs = inputs._replace(inputs=augment.features(keys[0], inputs, timed=timed))
        weights, rngs = augment.weights(keys[1], params["network"]), {"dropout": keys[2]}
        outputs: Any = self.network.apply({"params": weights}, inputs, train=True, rngs=rngs)
        return self.system.loss(
            params.get("head", {}), outputs, inputs.lengths, targets, self.inventory
        )

    def inherit(self, source: Trained) -> Params:
        if source.vocabularies["phones"] == self.inventory.phones:
            return source.params
        return {"network": {k: x for k, x in source.params["network"].items() if k != "outputs"}}

    def fingerprints(self) -> dict[str, str]:
        lexicon = f"{self.inventory.lexicon}{self.inventory.probabilities or ''}"
        return {"lexicon": hashlib.sha256(lexicon.encode()).hexdigest()}

    def describe(self, example: Example) -> str:
        utterance = utterance_of(example)
        return " ".join(utterance.words or [phone.label for phone in utterance.phones or ()])

    def summary(self, examples: Sequence[Example]) -> list[str]:
        inventory, first = self.inventory, examples[0].inputs
        minutes = sum(x.inputs.seconds for x in examples) / 60
        spelled = "by the lexicon" if inventory.lexicon else "by their letters"
        words = f"; {len(inventory.words):,} words, spelled {spelled}" if inventory.words else ""
        phones = " ".join(inventory.reference(first.utterance))
        return [
            f"{minutes:.1f} minutes to train on; {len(inventory.phones)} phones{words}.",
            f"The first example, as the model sees it: {first.frames} frames, saying {phones}",
        ]

    def tune(self, runner: Runner, dev: Gold) -> Vocabularies:
        """The acoustic scale with the fewest errors, for each graph; of equals, the middle one."""
        if "viterbi" not in self.decoders:
            return {}
        scales, search = dict[str, float](), self.search

        def at_each(acoustics: Acoustics) -> dict[float, Answer]:
            return {
                x: search.decode(acoustics, "viterbi", dict.fromkeys(search.units, x))
                for x in _SCALES
            }

        scores = dev.scores_of(runner, at_each)
        for unit in search.units:
            rates = [round(scores[x].summary()[evaluation.RATES[unit]], 6) for x in _SCALES]
            best = [x for x, rate in zip(_SCALES, rates, strict=True) if rate == min(rates)]
            scales[unit] = best[len(best) // 2]
        return {"scales": search.tune_words(runner, dev.examples) | scales}

    # Decoding and output

    def decode(self, potentials: Acoustics, decoder: str) -> Answer:
        return self.search.decode(
            potentials, decoder, {x: self._scale(x) for x in self.search.units}
        )

    def decode_in_training(self, potentials: Acoustics) -> Answer:
        """Words, beams and samples are too slow for every epoch."""
        decoder = "framewise" if self.decoder() == "framewise" else self.system.decoders[0]
        answer = self.search.decode(potentials, decoder, {"phones": self._scale("phones")})
        if self.watch:
            answer["observed"] = self.apply(
                "observed", self.system.observations, potentials.outputs
            )
        return answer

    def spell(self, labels: NDArray[np.int32], example: Example | None = None) -> Tiers:
        recording = example.inputs if example else None
        return {
            x: self.search.along(self.search.graph(), x, labels, recording)
            for x in self.search.units
        }

    def prediction(self, example: Example, answer: Answer) -> Tiers:
        return self.search.tiers(answer, example.inputs)

    def judge(self, examples: Sequence[Example], name: str) -> Judge:
        return evaluation.judge(self.search, examples)

    def align(self, runner: Runner, examples: Sequence[Example]) -> Iterator[tuple[Example, Tiers]]:
        """Each example, with the times of the phones and words of its own transcript."""
        for batches in runner.in_chunks(examples, self.chunk):
            yield from self.search.align(runner, batches, self._scale("phones"))

    def answer(self, potentials: Acoustics, options: PredictOptions) -> Answer:
        answer = super().answer(potentials, dataclasses.replace(options, top_k=None))
        return answer | self.search.for_lattices(potentials, options)

    def probabilities(self, potentials: Acoustics, answer: Answer) -> Answer:
        return {}

    def fields(self, example: Example, answer: Answer, options: PredictOptions) -> Record:
        record = output.record(example.inputs, self.prediction(example, answer))
        return self.search.annotated(record, answer, example.inputs, options)

    def write(
        self, runner: Runner, paths: Sequence[Path], options: PredictOptions
    ) -> Iterator[str]:
        return output.lines(self, runner, paths, options)
