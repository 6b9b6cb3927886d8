"""The model that users hold: training, adapting, suggesting, segmenting and its file."""
