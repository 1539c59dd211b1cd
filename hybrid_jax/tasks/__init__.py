"""Tasks, and all that they share. docs/extending.md builds a new one."""

from hybrid_jax.tasks.config import TaskConfig
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import Task

__all__ = ["Example", "Task", "TaskConfig"]
