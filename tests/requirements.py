"""Prints the package's requirements and some extras', as they are or at their lower bounds."""

import argparse
import itertools
import tomllib
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="+")
    parser.add_argument("--oldest", action="store_true", help="all but torch, which is huge")
    arguments = parser.parse_args()

    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = (project["optional-dependencies"][name] for name in arguments.extras)
    for requirement in itertools.chain(project["dependencies"], *extras):
        if not arguments.oldest:
            print(requirement)
        elif not requirement.startswith("torch"):
            print(requirement.replace(">=", "=="))


if __name__ == "__main__":
    main()
