"""Scaling, residuals and running statistics."""
