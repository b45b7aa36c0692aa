"""A model that takes a frame and costs next to nothing."""


def decide(frame):
    return 1 * (frame.sum(axis=1) > 30)
