"""Sizes past which input is refused. Each is far above real use."""

MAX_IMAGE_PIXELS = 150_000_000  # 450 MB once decoded
MAX_TABLE_BYTES = 1_000_000_000  # a list of DomainNet's 586,575 images takes about 40 MB
