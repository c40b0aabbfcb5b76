"""Runs encoders as a tuning step does."""

from gfnet.encoders.stack import EncoderStack
from gfnet.hardware.transfer import to_device


def vectors_of(encoders, texts):
    """With gradient, from a stack or from one encoder."""
    stack = encoders if isinstance(encoders, EncoderStack) else EncoderStack([encoders])
    return stack(to_device(stack.collate(stack.tokenize(texts)), stack.members[0].device))
