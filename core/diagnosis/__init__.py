"""Explanations of abnormal rows: suspects, variable reasoning, fault signatures, fingerprints and similarity."""
