"""The optimizer's stages, apart from patterns."""
