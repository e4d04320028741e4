"""Why a file cannot be read."""


class ContentError(ValueError):
    """A reader's own words on a file, such as "it holds no image".

    Only these reach the user. Whatever else reading raises is reported as damage.
    """
