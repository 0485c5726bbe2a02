"""Charts, thumbnails and HTML reports."""
