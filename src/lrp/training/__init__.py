"""The whole training job, and its stages."""
