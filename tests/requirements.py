"""Prints the package's requirements and those of an extra, as they are or at their lower bounds."""

import argparse
import tomllib
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extra")
    parser.add_argument("--oldest", action="store_true", help="all but torch, which is huge")
    arguments = parser.parse_args()

    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for requirement in project["dependencies"] + project["optional-dependencies"][arguments.extra]:
        if not arguments.oldest:
            print(requirement)
        elif not requirement.startswith("torch"):
            print(requirement.replace(">=", "=="))


if __name__ == "__main__":
    main()
