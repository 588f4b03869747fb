"""Accuracy of Plantmap's defaults and of common open-source tools, on the same splits."""
