"""The task of recognising and aligning speech."""

import dataclasses
import hashlib
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import NDArray

from hybrid_jax.data.speech import Utterance
from hybrid_jax.data.timed import Timed
from hybrid_jax.errors import UserError
from hybrid_jax.language.ngrams import NGramModel
from hybrid_jax.pretrained.speech import SpeechEncoder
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
from hybrid_jax.tasks.speech import evaluation, language, output, pretrained, systems
from hybrid_jax.tasks.speech.alignment import Aligner
from hybrid_jax.tasks.speech.decoders import Search, Tiers, Unit
from hybrid_jax.tasks.speech.inventory import Inventory
from hybrid_jax.tasks.speech.network import Acoustics, Network, features_by_slot
from hybrid_jax.tasks.speech.recordings import (
    PIECE_SECONDS,
    InPieces,
    Recording,
    by_piece,
    frames_of,
    joined,
    recordings,
    utterance_of,
)
from hybrid_jax.training import devices
from hybrid_jax.training.problem import Params, Selection

if TYPE_CHECKING:
    from hybrid_jax.tasks.speech.config import SpeechConfig

logger = logging.getLogger(__name__)

_PREDICTED_SECONDS = 60  # in a batch
_SHORT_SECONDS = 8  # recordings of up to this length share a shape
# The longest recordings that are trained on, and the longest that are heard whole.
_LONGEST_SECONDS, _LONGEST_FINE_TUNED_SECONDS = 600, 40
_ALONE_SECONDS = 300  # a longer recording is a batch by itself, to save memory
_FEWEST_STEPS = 16  # in an epoch; a small corpus gets smaller batches
# The same for every system, or an untuned one would lose for that reason alone.
_SCALES = (0.01, 0.02, 0.035, 0.06, 0.1, 0.17, 0.3, 0.5, 0.7, 1.0, 1.5, 2.5)


class Recogniser(Task):
    """A network under a system of states. An input is an `Utterance`, or its `Recording`."""

    config: "SpeechConfig"
    metrics = evaluation.METRICS
    selection = Selection("per", higher_is_better=False)
    options: tuple[str, ...] = ("probabilities", "top_k", "phones", "align", "textgrid")
    chunk = 512

    def __init__(
        self, config: "SpeechConfig", inventory: Inventory, encoder: SpeechEncoder | None = None
    ) -> None:
        """`encoder` is the one in the config's `features.pretrained`, if that is given."""
        super().__init__(config, dataclasses.asdict(inventory))
        self.system, self.inventory = config.system, inventory
        self.step = pretrained.step_of(encoder) if encoder else config.features.step
        self._tuned = encoder if config.features.fine_tuned else None
        self._frozen = pretrained.Frozen(encoder) if encoder and not self._tuned else None
        self.encoder = self._frozen.encoder if self._frozen else encoder
        self._longest = _LONGEST_FINE_TUNED_SECONDS if self._tuned else _LONGEST_SECONDS
        self.has_network = self.system.has_network
        self.network = Network(
            config.encoder.build(),
            self.system.size(inventory),
            self._tuned.module if self._tuned else None,
        )
        self.search = Search(
            self.system,
            inventory,
            self.step,
            self.apply,
            lambda: self.vocabularies["scales"],
        )
        self.units, self.decoders = self.search.units, dict.fromkeys(self.system.decoders)
        if isinstance(self.system, systems.Gaussians) and inventory.words:
            # With so many frames and states, the whole word loop would take longer than training.
            self.decoders = dict.fromkeys(language.DECODERS[:1])
        self._sizes = Sizes(slack=1.0, coarseness=4)
        self._piece_sizes = Sizes()
        criterion = getattr(self.system, "criterion", None)
        if criterion == "em":
            self.em = systems.MixtureSteps(self.system, self.network, inventory)
        elif isinstance(self.system, systems.Gaussians):
            self.em = systems.BaumWelch(self.system, inventory)
        self.watch = evaluation.watch_for_collapse if criterion == "likelihood" else None

    def use(self, model: NGramModel) -> None:
        """Recognise words under a language model, by default."""
        self.search.use(self.config.language_model, model)
        self.decoders = dict.fromkeys([*language.DECODERS, *self.system.decoders])

    def frozen(self) -> Params:
        model = self.search.language_model
        stored = {"language_model": model.to_arrays()} if model else {}
        return stored | ({"encoder": self._frozen.encoder.params} if self._frozen else {})

    @cached_property
    def labels(self) -> list[str]:  # type: ignore[override]
        """The phone of each state of the posterior's graph."""
        return [self.inventory.phones[k] if k >= 0 else "" for k in self.search.graph().phones]

    def _heard(
        self, utterances: Sequence[Utterance], *, cached: bool
    ) -> list[Callable[[], Recording]]:
        if self._tuned:
            analyser = pretrained.waveforms(self._tuned, utterances)
        elif self._frozen:
            analyser = self._frozen.analyser(utterances, cached=cached)
        else:
            even = self.inventory.even_pauses
            analyser = self.config.features.analyser(utterances, cached=cached, even_pauses=even)
        return recordings(utterances, analyser)

    def loaded(
        self,
        examples: Sequence[Example],
        *,
        cached: bool,
        fault: Callable[[UserError], None] | None,
    ) -> list[Example]:
        """The examples with their recordings. With `fault`, it is told of any that is left out."""
        kept = []
        for x, get in zip(
            examples, self._heard([x.inputs for x in examples], cached=cached), strict=True
        ):
            try:
                kept.append(x._replace(inputs=get()))
            except UserError as error:
                if fault is None:
                    raise
                fault(error)
        return kept

    def batches(self, examples: Sequence[Example], purpose: Purpose) -> Batches:
        """A long recording is heard in pieces, and its answer is then `InPieces`."""
        if isinstance(examples[0].inputs, Utterance):
            skip = purpose == "score" and self.config.data.skip_unusable
            fault = partial(logger.warning, "Left out: %s") if skip else None
            examples = self.loaded(examples, cached=purpose != "predict", fault=fault)
            if not examples:
                raise UserError("No recording is usable.")
        # Without a network a frame's scores owe nothing to its neighbours, so pieces lose nothing.
        whole = self._longest if self.has_network or purpose == "train" else PIECE_SECONDS
        groups = [
            x.pieces(self.step) if x.seconds > whole else [x]
            for x in (example.inputs for example in examples)
        ]
        pieces = [piece for group in groups for piece in group]
        step, lengths = self.step, [x.frames for x in pieces]
        frames, sizes = (_SHORT_SECONDS if self._tuned else _PREDICTED_SECONDS) / step, self._sizes
        if purpose == "train":
            frames = min(self.config.train.batch_seconds / step, sum(lengths) / _FEWEST_STEPS)
            sizes = Sizes()
        elif len(pieces) > len(groups):  # all their scores may be kept, so spare slots cost memory
            sizes = self._piece_sizes
        short, alone = round(_SHORT_SECONDS / step), _ALONE_SECONDS / step
        packs = pack(lengths, round(frames), devices.count(), sizes, short, alone)
        batches = packed(examples, packs, partial(self._features, pieces))
        return batches._replace(join=partial(joined, groups))

    def _features(self, pieces: Sequence[Recording], batch: Pack) -> NDArray[np.float32]:
        """[parts, rows, width, stack, orders, size], with mean 0 and variance 1 over training."""
        mean, deviation = np.array([self.inventory.mean, self.inventory.deviation], np.float32)
        frame = 1 if self.inventory.encoder else self.config.features.stack, *mean.shape
        flat = np.zeros((len(batch.items), math.prod(batch.shape), *frame), np.float32)
        for part, slot in zip(*np.nonzero(batch.lengths), strict=True):
            piece, start = pieces[batch.sequences[part, slot]], batch.starts[part, slot]
            flat[part, start : start + piece.frames] = (piece.features() - mean) / deviation
        return flat.reshape(*batch.items.shape, *frame)

    def init(self, key: PRNGKeyArray, inputs: Packed) -> Params:
        network_key, head_key = jax.random.split(key)
        params = {"network": super().init(network_key, inputs)} if self.has_network else {}
        head = self.system.init(head_key, self.inventory, math.prod(inputs.inputs.shape[2:]))
        return params | ({"head": head} if head else {})

    def potentials(self, params: Params, inputs: Packed) -> Acoustics:
        head = params.get("head", {})
        if self.has_network:
            outputs = super().potentials(params["network"], inputs)
        else:
            outputs = features_by_slot(inputs)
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
        rows = self.scores(runner, examples)
        lengths = [len(row) for _, row in rows]
        scores: Any = padded([row for _, row in rows], lengths)
        return self.structure(Acoustics(scores, scores, jnp.array(lengths), {}))

    def scores(
        self, runner: Runner, examples: Sequence[Example]
    ) -> list[tuple[Example, NDArray[np.float32]]]:
        """Each example with its recording, and the scores [frames, outputs] of its states."""
        rows = runner.run(runner.batches(examples), lambda acoustics, _: acoustics.scores)
        return [(example, frames_of(scores, example.inputs)) for example, scores in rows]

    def agreement(self) -> dict[str, object]:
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
            if recording.seconds > self._longest:
                raise UserError(
                    f"{item[0].place} lasts over {self._longest} seconds, which is too long to "
                    "train on, though not to align or to recognise. Cut it into utterances."
                )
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
        target = self.system.target(recording, words, self.inventory, self.step)
        return Example(recording, [target], recording.utterance.place)

    def development(self, examples: list[Example]) -> list[Example]:
        """Development data that was split from the training data is held to the same standard."""
        if not examples:
            raise UserError("This run held no recordings out. Give some to score.")
        if self.config.data.dev or isinstance(examples[0].inputs, Recording):
            return examples
        return [
            Example(x, (), x.utterance.place) for x in self.usable([x.inputs for x in examples])
        ]

    def targets(self, examples: Sequence[Example], packs: list[Pack]) -> Callable[[Pack], PyTree]:
        return by_slot(packs, [x.labels[0] for x in examples], self.system.stack)

    def loss(
        self,
        params: Params,
        inputs: Packed,
        targets: PyTree,
        key: Any,
        progress: Array,
    ) -> Array:
        def loss(params: Params) -> Array:
            return self._loss(params, inputs, targets, key)

        if inputs.segments.shape[1] * self.step <= _ALONE_SECONDS or devices.count() == 1:
            return loss(params)
        # Only one device has a recording. With the checkpoint, the others touch no memory for it.
        nothing = jnp.zeros(inputs.lengths.shape)
        return jax.lax.cond(inputs.lengths.any(), jax.checkpoint(loss), lambda _: nothing, params)

    def _loss(self, params: Params, inputs: Packed, targets: PyTree, key: PRNGKeyArray) -> Array:
        keys, augment = jax.random.split(key, 3), self.config.augment
        timed = bool(self.inventory.durations)
        if self._frozen:  # an encoder's neighbouring features are not neighbouring frequencies
            augment = augment.model_copy(update={"warp": 0.0})
        if not self._tuned:
            inputs = inputs._replace(inputs=augment.features(keys[0], inputs, timed=timed))
        weights, rngs = augment.weights(keys[1], params["network"]), {"dropout": keys[2]}
        outputs: Any = self.network.apply({"params": weights}, inputs, train=True, rngs=rngs)
        return self.system.loss(
            params.get("head", {}), outputs, inputs.lengths, targets, self.inventory
        )

    def initial(self, examples: Sequence[Example]) -> Params:
        if isinstance(self.system, systems.Gaussians):
            return {"head": self.system.initial([x.inputs for x in examples], self.inventory)}
        return {"network": {"pretrained": self._tuned.params}} if self._tuned else {}

    def held(self, path: tuple[str, ...]) -> bool:
        return path[1] == "pretrained" and path[2].startswith("convolution")

    def inherit(self, source: Trained) -> Params:
        if source.vocabularies["phones"] == self.inventory.phones:
            return source.params
        network = source.params.get("network", {})
        return {"network": {k: x for k, x in network.items() if k != "outputs"}} if network else {}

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
        unknown = inventory.unknown_words
        listed = "; vocabularies.json lists them all." if len(unknown) > output.SHOWN else ""
        return [
            *([output.unknown_words(unknown) + listed] if unknown else []),
            f"{minutes:.1f} minutes to train on; {len(inventory.phones)} phones{words}.",
            f"The first example, as the model sees it: {first.frames} frames, saying {phones}",
        ]

    def tune(self, runner: Runner, dev: Gold) -> Vocabularies:
        """The acoustic scale with the fewest errors, for each graph; of equals, the middle one."""
        if "viterbi" not in self.system.decoders:
            return {}
        units = self.units if "viterbi" in self.decoders else self.units[:1]
        scales, search = dict[str, float](), self.search

        def at_each(acoustics: Acoustics) -> dict[float, Answer]:
            return {
                x: search.decode(acoustics, "viterbi", dict.fromkeys(units, x)) for x in _SCALES
            }

        scores = dev.scores_of(runner, at_each)
        for unit in units:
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

    def decode_for_report(self, potentials: Acoustics, decoder: str) -> Answer:
        """Boundaries are those of a forced alignment, so they are reported with one decoder."""
        aligns = decoder == self.decoder() and not isinstance(self.system, systems.Transducer)
        return self.decode(potentials, decoder) | (
            {"to_align": potentials.scores} if aligns else {}
        )

    def spell(self, labels: NDArray[np.int32], example: Example | None = None) -> Tiers:
        recording = example.inputs if example else None
        return {
            x: self.search.along(self.search.graph(), x, labels, recording)
            for x in self.search.units
        }

    def prediction(self, example: Example, answer: Answer | InPieces) -> Tiers:
        each = [(x.start, self.tiers(own, x)) for own, x in by_piece(answer, example.inputs)]
        return {
            unit: [
                Timed(a + start, b + start, x) for start, tiers in each for a, b, x in tiers[unit]
            ]
            for unit in each[0][1]
        }

    def judged(self, example: Example, answer: Answer) -> Tiers:
        """The prediction that is scored. An aligner is spared the long search for words."""
        if isinstance(self.system, systems.Gaussians) and not self.search.language_model:
            answers, pieces = zip(*by_piece(answer, example.inputs), strict=True)
            phones = InPieces(pieces, [{"phones": own["phones"]} for own in answers])
            return self.prediction(example, phones)
        return self.prediction(example, answer)

    def tiers(self, answer: Answer, piece: Recording) -> Tiers:
        """What `decode` found in a recording that was heard whole, or in one piece of another."""
        return self.search.tiers(answer, piece)

    def judge(self, examples: Sequence[Example], name: str) -> Judge:
        return evaluation.judge(self, examples, name)

    @property
    def aligner(self) -> Aligner:
        """Aligns a recording's transcript to its `scores`."""
        inventory, topology = self.inventory, self.search.topology()
        if isinstance(self.system, systems.Gaussians):
            return Aligner(
                inventory, topology, self.step, self.system.acoustic_scale, averaged=True
            )
        return Aligner(inventory, topology, self.step, self._scale("phones"))

    def align(self, runner: Runner, examples: Sequence[Example]) -> Iterator[tuple[Example, Tiers]]:
        """Each example, with the times of the phones and words of its own transcript."""
        aligner = self.aligner
        for example, scores in self.scores(runner, examples):
            if unknown := self.inventory.unknown(example.inputs.utterance):
                logger.warning("%s", output.unknown_words(Counter(unknown)))
            yield example, aligner(scores, example.inputs)

    def answer(self, potentials: Acoustics, options: PredictOptions) -> Answer:
        answer = super().answer(potentials, dataclasses.replace(options, top_k=None))
        return answer | self.search.for_lattices(potentials, options)

    def probabilities(self, potentials: Acoustics, answer: Answer) -> Answer:
        return {}

    def record(self, example: Example, answer: Answer, options: PredictOptions) -> Record:
        if not isinstance(answer, InPieces):
            return super().record(example, answer, options)
        if options.top_k:
            raise UserError(f"{example.place()} is too long for --top-k. Cut it into utterances.")
        records = []
        for own, piece in by_piece(answer, example.inputs):
            alone = example._replace(inputs=piece._replace(start=0.0))
            records.append((piece.start, self.record(alone, own, options)))
        return output.joined(records)

    def fields(self, example: Example, answer: Answer, options: PredictOptions) -> Record:
        record = output.record(example.inputs, self.prediction(example, answer))
        return self.search.annotated(record, answer, example.inputs, options)

    def write(
        self, runner: Runner, paths: Sequence[Path], options: PredictOptions
    ) -> Iterator[str]:
        return output.lines(self, runner, paths, options)
