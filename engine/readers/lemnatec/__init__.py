"""LemnaTec exports: band images, snapshots and PSII frames."""
