"""A pytest plugin that makes Triton's interpreter stricter and quicker; see .ci/kernels.

The interpreter follows pointers into this process's memory, so a stray access could go unnoticed.
Here every access must lie inside one of the kernel's arrays, and no kernel may read what it writes,
or write one place twice: on a GPU, whose threads keep no order, either could be a race.
"""

import numpy as np
import pytest
from triton.runtime import interpreter

from hybrid_jax.structures.backends.triton import launch

_SPACING = 2**40  # between the arrays' made-up addresses, so that no overrun lands in another


class Memory:
    """One launch's arrays, and how each of their entries has been used."""

    def pointers_to(self, arrays, make=launch.pointers_to):
        self.arrays = [x.reshape(-1) for x in arrays]
        self.was_read = set()
        self.written = [np.zeros(x.size, bool) for x in arrays]
        pointers = make(arrays)
        for number, pointer in enumerate(pointers):
            pointer.handle.data[:] = (2 * number + 1) * _SPACING // 2
        return pointers

    def locate(self, pointers, mask):
        number, offsets = np.divmod(pointers.data.astype(np.int64), _SPACING)
        number = int(number.flat[0])
        array, mask = self.arrays[number], np.broadcast_to(mask.data != 0, offsets.shape)
        index = (offsets[mask] - _SPACING // 2) // array.itemsize
        assert ((index >= 0) & (index < array.size)).all(), f"outside argument {number}"
        return number, index, mask

    def load(self, pointers, mask, other, *_, **__):
        number, index, mask = self.locate(pointers, mask)
        assert not self.written[number].any(), f"argument {number} is read after being written"
        self.was_read.add(number)
        result = np.empty(mask.shape, self.arrays[number].dtype)
        result[...] = 0 if other is None else other.data
        result[mask] = self.arrays[number][index]
        return interpreter.TensorHandle(result, pointers.get_element_ty())

    def store(self, pointers, value, mask, *_, **__):
        number, index, mask = self.locate(pointers, mask)
        assert number not in self.was_read, f"argument {number} is written after being read"
        assert not self.written[number][index].any() and len(set(index)) == len(index)
        self.written[number][index] = True
        self.arrays[number][index] = np.broadcast_to(value.data, mask.shape)[mask]


@pytest.fixture(scope="session", autouse=True)
def _checked_memory():
    memory, patch_language, patched = Memory(), interpreter._patch_lang, set()

    def once_for_each_module(function):
        """The interpreter would patch the language again at every call, in most of its time."""
        if function.__module__ not in patched:
            patched.add(function.__module__)
            patch_language(function)
        return interpreter._LangPatchScope()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "pointers_to", memory.pointers_to)
        patch.setattr(interpreter.interpreter_builder, "create_masked_load", memory.load)
        patch.setattr(interpreter.interpreter_builder, "create_masked_store", memory.store)
        patch.setattr(interpreter, "_patch_lang", once_for_each_module)
        yield
