"""Text that nobody has split into words or sentences yet."""
