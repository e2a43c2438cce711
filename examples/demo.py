"""Trains LeNet on generated digits, saves a caffemodel, loads it again and classifies new pictures."""

import argparse
from pathlib import Path

import numpy as np

import jcaffe
from examples.digits import draw_digits

LENET = Path(__file__).resolve().parent.parent / "configs/lenet/net.prototxt"


def samples(count: int, seed: int) -> dict[str, np.ndarray]:
    """Arrays under the names of the net's data blobs, scaled as its data layers would scale them."""
    pictures, labels = draw_digits(count, seed)
    return {"data": pictures[:, None] / np.float32(256), "label": labels}


def show(pictures: np.ndarray, probabilities: np.ndarray) -> None:
    shades = np.array(list("  .:+*#@"))[(8 * pictures[:, 0, ::2]).astype(int)]
    for row in np.concatenate(shades, axis=1):
        print("".join(row))
    print("".join(f"{each.argmax()} ({each.max():.0%})".center(pictures.shape[-1]) for each in probabilities))


def main(folder: Path, iterations: int) -> float:
    """The share of new pictures that the saved model gets right."""
    print(f"Training LeNet on generated pictures for {iterations} iterations.", flush=True)
    run = jcaffe.train(
        net=LENET, data=samples(10_000, seed=0), max_iter=iterations, base_lr=0.01, momentum=0.9, random_seed=0
    )
    print(f"The loss went from {run.losses[0]:.3f} to {run.losses[-1]:.3f}.")

    folder.mkdir(parents=True, exist_ok=True)
    trained, weights = run.model(), folder / "digits.caffemodel"
    trained.net.save_weights(weights, trained.params, trained.state)

    model = jcaffe.load(LENET, weights, stages=["deploy"])
    new = samples(1000, seed=1)
    probabilities = np.asarray(model(new["data"])["prob"])
    show(new["data"][:3], probabilities[:3])
    accuracy = float(np.mean(probabilities.argmax(axis=1) == new["label"]))
    print(f"\n{weights} reads {accuracy:.1%} of {len(probabilities):,} new pictures correctly.")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m examples.demo", description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/demo"), help="for the weights: %(default)s")
    parser.add_argument("--iterations", type=int, default=600, help="%(default)s unless given")
    main(**vars(parser.parse_args()))
