"""Graphs as coordinates, which templates turn into SVG."""
