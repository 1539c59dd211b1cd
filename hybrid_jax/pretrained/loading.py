"""The one function that opens a pretrained encoder, whether of text or of speech."""

from hybrid_jax.data.hub import ModelFiles
from hybrid_jax.pretrained import speech, text


def load_encoder(
    name: str, layers: int | None = None, *, revision: str | None = None
) -> text.Encoder | speech.SpeechEncoder:
    """An encoder that the transformers library saved, as a Flax module.

    The families are BERT, RoBERTa, XLM-R, CamemBERT, DistilBERT, ELECTRA and ModernBERT for text,
    and wav2vec 2.0 and HuBERT for speech.

    Args:
        name: of a folder, or of a model on the Hugging Face Hub.
        layers: keep only the first so many.
        revision: a branch, tag or commit on the hub; by default, the main branch.

    Returns:
        The encoder, without any head that the model had on top.

    >>> encoder = load_encoder("distilbert/distilbert-base-uncased")  # doctest: +SKIP
    >>> subwords = encoder.splitter()([["Time", "flies"]]).subwords  # doctest: +SKIP
    >>> encoder.module.apply({"params": encoder.params}, subwords, subwords >= 0)  # doctest: +SKIP
    >>> module, params, prepare = load_encoder("facebook/wav2vec2-base-960h")  # doctest: +SKIP
    >>> module.apply({"params": params}, prepare(samples))  # doctest: +SKIP
    """
    files = ModelFiles.fetch(name, revision)
    if files.settings("config.json").get("model_type") in speech.FAMILIES:
        return speech.read_speech_encoder(files, layers)
    return text.read_text_encoder(files, layers)
