"""Regenerates the tables of docs/quality.md, from the data in LOWLIGHT_DATA."""

import argparse

import quality_adapted
import quality_micrographs
import quality_photos

SECTIONS = quality_photos.SECTIONS | quality_micrographs.SECTIONS | quality_adapted.SECTIONS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    for section in parser.parse_args().only:
        SECTIONS[section]()
