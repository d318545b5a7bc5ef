"""The live explorer. The kernel keeps its state and renders it; the browser shows one page."""
