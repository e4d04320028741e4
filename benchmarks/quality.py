"""Regenerates the tables of docs/quality.md, from the data in LOWLIGHT_DATA."""

import argparse

import quality_adapted
import quality_micrographs
import quality_noise
import quality_photos
import quality_stacks
import quality_video

PARTS = (
    quality_photos,
    quality_video,
    quality_micrographs,
    quality_noise,
    quality_stacks,
    quality_adapted,
)
SECTIONS = {name: section for part in PARTS for name, section in part.SECTIONS.items()}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    for section in parser.parse_args().only:
        SECTIONS[section]()
