"""Following places from window to window, with the model in `model.feeds`."""
