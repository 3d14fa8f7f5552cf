"""The posterior as a density: its prior on the noise, its coordinates and its log joint."""
