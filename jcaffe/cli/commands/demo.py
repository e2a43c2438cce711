"""Write a small Caffe project, train it, save a caffemodel, load it and classify new images."""

import argparse
from pathlib import Path

import numpy as np

from jcaffe.cli import flags
from jcaffe.demo import digits, project
from jcaffe.runtime import load
from jcaffe.training.run import train


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/demo"), help="%(default)s unless given")
    flags.flag(parser, "iterations", "%(default)s unless given", type=flags.positive, default=project.ITERATIONS)


def main(arguments: argparse.Namespace) -> None:
    folder = arguments.folder
    deploy, weights = folder / "deploy.prototxt", folder / "digits.caffemodel"
    project.write_project(folder)
    print(f"{folder} has images of digits, train_val.prototxt, deploy.prototxt and solver.prototxt.")

    print(f"Training LeNet for {arguments.iterations} iterations.", flush=True)
    new = digits(**project.TEST)
    run = train(
        folder / "solver.prototxt",
        net=folder / "train_val.prototxt",
        data=digits(**project.TRAIN),  # the same images as in the files, which need an optional package to read
        test_data=new,
        max_iter=arguments.iterations,
        snapshot_after_train=False,
    )
    print(f"The loss went from {run.losses[0]:.3f} to {run.losses[-1]:.3f}.")
    trained = run.model(deploy)
    trained.net.save_weights(weights, trained.params, trained.state)

    probabilities = np.asarray(load(deploy, weights)(new["data"])["prob"])
    _show(new["data"][:3], probabilities[:3])
    accuracy = np.mean(probabilities.argmax(axis=1) == new["label"])
    print(f"\n{weights} reads {accuracy:.1%} of {len(probabilities):,} new images correctly.")


def _show(images: np.ndarray, probabilities: np.ndarray) -> None:
    """Prints the images side by side as text, with the predicted digit and its probability under each."""
    shades = np.array(list("  .:+*#@"))[(8 * images[:, 0, ::2]).astype(int)]
    for row in np.concatenate(shades, axis=1):
        print("".join(row))
    print("".join(f"{each.argmax()} ({each.max():.0%})".center(images.shape[-1]) for each in probabilities))
