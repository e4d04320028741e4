"""Single pictures that are decoded whole, such as PNG, JPEG and HEIC."""
