"""Redraw the gallery in docs/images: `.venv/bin/python -m scripts.gallery`."""

from pathlib import Path
from typing import Any

from examples.resnet import resnet
from examples.transformer import build
from exporter import draw

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"


def draw_transformer() -> None:
    """Draw a PyTorch model that has no weights in memory."""
    model, tokens = build()
    draw(model, IMAGES / "gallery-transformer.svg", tokens)


def draw_branches() -> None:
    """Draw a TensorFlow function with a condition."""
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec((), tf.int32)])
    def function(x: Any) -> Any:
        if tf.random.uniform(()) < 0.5:
            x = tf.square(x)
        return 2 * tf.cast(x, tf.float32) + 5

    draw(function, IMAGES / "gallery-ports.svg", style="ports")


def draw_program() -> None:
    """Draw a Paddle program for a linear regression, with its startup program."""
    import paddle

    paddle.enable_static()
    with paddle.pir_utils.OldIrGuard():
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            x, y = paddle.static.data("x", (None, 13)), paddle.static.data("y", (None, 1))
            paddle.nn.functional.mse_loss(paddle.static.nn.fc(x, 1), y)
        draw(main, IMAGES / "gallery-variables.svg", style="variables", startup=startup)


if __name__ == "__main__":
    draw(resnet(), IMAGES / "gallery-resnet.svg")
    draw_transformer()
    draw_branches()
    draw_program()
