"""Figures. Matplotlib and Graphviz are imported only when one is drawn."""
