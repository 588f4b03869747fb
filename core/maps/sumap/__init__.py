"""SUMAP: a supervised UMAP layout. The paper's classifier is in `plantmap.core.classifiers`."""
