"""Runs over files and folders: groups, shared recipes, resuming, workers and clusters."""
