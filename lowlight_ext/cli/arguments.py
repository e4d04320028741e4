"""The command's arguments. One that is left out is not passed on, so Python's default holds."""

import argparse
from pathlib import Path
from typing import Any

from lowlight_ext.catalogue import MODELS


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="lowlight", description="Brighten and denoise dark photos and scientific images."
    )
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )

    demo = command("demo", "enhance a bundled sample and save a before/after picture")
    demo.add_argument("-o", "--output", type=Path, help="default: a new lowlight-demo.png")
    demo.add_argument("--model", help="a name or a weights file")
    _add_overwrite(demo)

    enhance = command("enhance", "enhance images, videos, OME-Zarr stores, or folders of them")
    _add_files(enhance, "a file, whose suffix picks the format, or a folder")
    enhance.add_argument("--recipe", type=Path, help="apply the result of `lowlight analyze`")
    enhance.add_argument("--suffix", help="of the files written into a folder, such as .ome.tif")
    enhance.add_argument("--resume", action="store_true", help="skip files that are finished")
    enhance.add_argument(
        "--each", action="store_true", help="adjust each micrograph on its own, as photos are"
    )
    enhance.add_argument(
        "--no-metadata",
        dest="metadata",
        action="store_false",
        help="leave out Exif, XMP and IPTC, and so any location",
    )

    _add_files(command("analyze", "make one recipe for a whole experiment"), "the recipe's file")
    _add_training(command("train", "train or fine-tune a model; the same command resumes a run"))

    evaluate = command("evaluate", "score a model on a folder of images")
    evaluate.add_argument("--low", type=Path, required=True, metavar="DIR", help="dark images")
    evaluate.add_argument("--high", type=Path, metavar="DIR", help="references of the same names")
    evaluate.add_argument("--niqe", type=Path, metavar="FILE", help="NIQE's pristine model (.npz)")
    evaluate.add_argument("--csv", type=Path, metavar="FILE", help="also write the scores here")
    evaluate.add_argument("--json", type=Path, metavar="FILE", help="also write the scores here")
    _add_overwrite(evaluate)
    _add_options(evaluate)

    _add_export(command("export", "write a model for ONNX Runtime, deepImageJ or ilastik"))

    info = command("info", "show how files will be read, or else versions, CUDA and the models")
    info.add_argument("inputs", type=Path, nargs="*", metavar="FILE")
    _add_reading(info)
    return root


def _add_overwrite(command: argparse.ArgumentParser) -> None:
    command.add_argument("--overwrite", action="store_true", help="replace existing outputs")


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--axes",
        help="such as ZCYX, for files that do not name theirs; S is RGB, and P unrelated images",
    )
    add("--channel-axis", type=_axis, metavar="AXIS", help="a number, a letter, none or auto")
    add(
        "--channel-pattern", metavar="REGEX", help="its first group is the channel in a file's name"
    )


def _add_files(command: argparse.ArgumentParser, output: str) -> None:
    add = command.add_argument
    add("inputs", type=Path, nargs="+", metavar="INPUT")
    add("-o", "--output", required=True, type=Path, help=output)
    _add_overwrite(command)
    _add_reading(command)
    add("--stack-axis", type=_axis, metavar="AXIS", help="whose planes help; default: Z and time")
    _add_options(command)
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")
    add("--scheduler", metavar="ADDRESS", help="of a dask cluster, such as tcp://node:8786")


def _add_export(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help=f"{', '.join(MODELS)}, or a weights file")
    add("-o", "--output", required=True, type=Path, help="NAME.onnx, or NAME.zip for bioimage.io")
    _add_overwrite(command)
    _add_look(command)


def _add_look(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--strength", type=float, help="0 leaves tones linear; default: 1, the model's choice")
    add("--denoise", action=argparse.BooleanOptionalAction, help="default: on")
    add("--denoise-amount", dest="denoise", type=float, metavar="SHARE", help="from 0 to 1")
    add("--shadows", type=float, help="photo's local lift, from 0 to 2; default: 1")
    add("--preserve-range", action="store_true", help="keep the input's units")


def _add_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--model", help=f"auto, {', '.join(MODELS)}, or a weights file")
    _add_look(command)
    add(
        "--noise",
        nargs="+",
        type=_noise,
        metavar="SIGMA[,GAIN]",
        help="replaces the measured deviation and counts per photon; once, or for each channel",
    )
    add(
        "--in-range",
        nargs="+",
        action=_InRange,
        metavar="VALUE",
        help="auto, dtype, image, or BLACK WHITE once or for each channel",
    )
    add("--dtype", help="of the result, such as uint8; default: the input's")
    add("--tile-size", type=_tile_size, metavar="PIXELS", help="bounds memory; default: auto")
    add("--device", help="such as cpu or cuda:1; default: a GPU if there is one")


def _add_training(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", choices=[*MODELS, "noise", "colour-noise"])
    add("--low", type=Path, metavar="DIR", help="dark images, or noisy ones to adapt to")
    add("--high", type=Path, metavar="DIR", help="well-lit or clean images")
    add("-o", "--output", required=True, type=Path, metavar="FILE", help="the weights to write")
    add("--val-low", type=Path, metavar="DIR", help="held out, to pick the best weights")
    add("--val-high", type=Path, metavar="DIR", help="held out, to pick the best weights")
    add("--lit", type=Path, metavar="DIR", help="well-lit photos, unpaired")
    add("--brackets", type=Path, metavar="DIR", help="for photo: a folder of exposures per scene")
    add("--noisy", type=Path, metavar="DIR", help="for photo: noisy photos, paired with --clean")
    add("--clean", type=Path, metavar="DIR", help="for photo: their twins at the same exposure")
    add("--finished", type=Path, metavar="DIR", help="for photo: well-exposed photos of any size")
    add("--night", type=Path, metavar="DIR", help="for photo: night photos, unpaired")
    add("--steps", type=int, help="a budget for all stages together")
    add("--minutes", type=float, help="a budget for all stages together")
    add("--seed", type=int)
    add("--init", metavar="MODEL", help="fine-tune this: a name or a weights file")
    add("--schedule", choices=["cpu", "paper"], help="the papers' take days on a GPU")
    add("--degree", type=int, help="of polynet's polynomials; default: 3")
    add("--branches", type=int, help="of polynet; default: 4")
    add("--neighbours", type=int, help="planes on either side for fluorescence; default: 3")
    add("--grid", type=int, help="of selfennet's exponent, in pixels; default: 16")
    add("--device", help="such as cpu or cuda:1; default: a GPU if there is one")
    add("--mixed-precision", action=argparse.BooleanOptionalAction, help="default: on a GPU")
    add("--data-name", help="what the weights' metadata calls the training data")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on")
    add("--overwrite", action="store_true", help="replace the output, and do not resume")


def _axis(text: str) -> int | str | None:
    words = {"none": None, "auto": "auto"}
    if text.removeprefix("-").isdecimal():
        return int(text)
    if text.lower() not in words and not (len(text) == 1 and text.isalpha()):
        raise argparse.ArgumentTypeError(f"pass a number, a letter, none or auto, not '{text}'")
    return words.get(text.lower(), text.upper())


def _noise(text: str) -> list[float] | str:
    try:
        return text if text == "auto" else [float(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"pass a number or two, such as 3.5,2, not '{text}'"
        ) from None


def _tile_size(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"pass a number of pixels or auto, not '{text}'")
    return text if text == "auto" else int(text)


class _InRange(argparse.Action):
    def __call__(self, _: Any, namespace: argparse.Namespace, values: Any, __: Any = None) -> None:
        words = " ".join(values).replace(",", " ").split()
        pairs = [words[start : start + 2] for start in range(0, len(words), 2)]
        namespace.in_range = words[0] if len(words) == 1 else pairs
