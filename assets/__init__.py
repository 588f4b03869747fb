"""Style sheets and scripts, served from the package."""
