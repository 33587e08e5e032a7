"""Results in words: badges, headlines and readouts."""
